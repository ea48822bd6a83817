"""The errors that front ends show to users."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class MoirekitError(ValueError):
    """An expected failure. The message is one line that names the cause and any remedy."""


class FileError(MoirekitError):
    """A MoirekitError whose message starts with the name of its file."""


@contextmanager
def wrap_file_errors(
    path: Path, library_errors: tuple[type[Exception], ...], format_error: Callable[[Exception], str]
) -> Iterator[None]:
    """Convert errors in the block to a `FileError` that names `path`. An existing `FileError` passes unchanged.

    Args:
        path: The file that is being processed.
        library_errors: The exception types to convert, besides `MoirekitError`.
        format_error: Returns the message for one of `library_errors`.
    """
    try:
        yield
    except FileError:
        raise
    except (MoirekitError, *library_errors) as error:
        raise FileError(f"{path}: {error if isinstance(error, MoirekitError) else format_error(error)}") from error


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is an allocation failure. On the CPU and MPS, torch raises a plain RuntimeError."""
    phrases = ("out of memory", "allocate memory", "not enough memory")
    is_torch_oom = type(error).__name__ == "OutOfMemoryError"  # By name, to avoid importing torch.
    return is_torch_oom or isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)
