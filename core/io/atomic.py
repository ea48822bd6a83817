"""Atomic file writes: an interrupted run leaves the previous file or no file, never a partial one."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from ..errors import MoirekitError, wrap_file_errors

_TEMP_PREFIX = ".partial-"
_TEMP_TOKEN_BYTES = 6


class DiscardWrite(Exception):
    """Raised in a `write_atomically` block to leave it without replacing the destination."""


@contextmanager
def write_atomically(path: Path, source: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    Args:
        path: The destination. If it exists, its mode is kept.
        source: The file that the content derives from. Group and other permissions that it lacks are removed.

    Yields:
        A hidden file in the directory of `path`, with the same suffix.
    """
    temp_path = path.with_name(f"{_TEMP_PREFIX}{token_hex(_TEMP_TOKEN_BYTES)}{path.suffix}")
    allowed_mode = source.stat().st_mode & 0o666 | 0o600 if source else 0o666
    try:
        temp_path.touch(allowed_mode)
        with suppress(OSError):  # `path` usually does not exist, and FAT file systems have no modes.
            temp_path.chmod(path.stat().st_mode & allowed_mode | 0o200)
        yield temp_path
        temp_path.replace(path)
    except DiscardWrite:
        pass
    finally:
        temp_path.unlink(missing_ok=True)


def remove_stale_temp_files(directory: Path, min_age_seconds: float = 0) -> None:
    """Delete the temporary files of killed runs in `directory` that are unmodified for `min_age_seconds`."""
    for temp_path in directory.glob(f"{_TEMP_PREFIX}{'[0-9a-f]' * 2 * _TEMP_TOKEN_BYTES}*"):
        with suppress(OSError):
            if time.time() - temp_path.stat().st_mtime >= min_age_seconds:
                temp_path.unlink()


def write_text(path: Path, text: str, source: Path | None = None) -> None:
    """Write `text` to `path` atomically, as UTF-8. `source` restricts the mode, as in `write_atomically`."""
    with write_atomically(path, source) as temp_path:
        temp_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def copy_file(source: Path, path: Path) -> None:
    """Copy `source` to `path` atomically, unless they are the same file."""
    with wrap_file_errors(path, (OSError,), format_write_error):
        if not is_same_file(path, source):
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path, source) as temp_path:
                shutil.copyfile(source, temp_path)


def is_same_file(path: Path, source: Path | None) -> bool:
    """Return whether writing `path` would replace `source`."""
    return source is not None and path.exists() and path.samefile(source)


def format_write_error(error: Exception) -> str:
    """Format an OS, FFmpeg or libvips error as one line. libvips stores the cause in `detail`."""
    cause = getattr(error, "detail", None) or getattr(error, "strerror", None) or str(error)
    return f"cannot be written ({' '.join(cause.split())})"


def check_overwrite(*paths: Path, overwrite: bool) -> None:
    """Raise a MoirekitError if one of `paths` exists and `overwrite` is false."""
    for path in paths:
        if not overwrite and os.path.lexists(path):
            raise MoirekitError(f"{path} already exists; pass --overwrite to replace it, or choose another name")


def check_dropped_metadata(path: Path, source: Path | None, dropped_metadata: Iterable[str]) -> str | None:
    """Prevent an output from replacing a source that holds more than it does.

    Args:
        path: The output file.
        source: The input file, if any.
        dropped_metadata: The names of the items of `source` that the output omits.

    Returns:
        A warning that lists `dropped_metadata`, or None if it is empty.

    Raises:
        MoirekitError: If something is dropped and `path` is `source`.
    """
    names = ", ".join(dropped_metadata)
    if names and is_same_file(path, source):
        raise MoirekitError(f"not replaced, as the result would lack its {names}; write to another directory")
    return f"{path} lacks the original's {names}" if names else None
