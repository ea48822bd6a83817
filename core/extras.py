"""The optional dependencies of training, diffusion and ONNX export, and their installation hints."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import MoirekitError

EXTRAS = {
    "diffusers": "diffusion",
    "onnx": "onnx",
    "onnxscript": "onnx",
    **dict.fromkeys(("accelerate", "kornia", "skimage", "tensorboard"), "train"),
}
"""Maps a library's import name to the extra that installs it."""
_LIBRARIES_WITHOUT_PYTHON_3_15 = ("kornia", "skimage")


class MissingExtraError(MoirekitError):
    """A library of an optional extra is not installed."""


@contextmanager
def report_missing_extras() -> Iterator[None]:
    """Convert a failed import of an optional library to a `MissingExtraError` with the installation command."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if library not in EXTRAS:
            raise
        if library in _LIBRARIES_WITHOUT_PYTHON_3_15 and sys.version_info >= (3, 15):
            raise MissingExtraError(
                f'this needs {library}, which has no build for Python 3.15: on 3.14, pip install "moirekit[train]"'
            ) from error
        command = f'"{sys.executable}" -m pip install "moirekit[{EXTRAS[library]}]"'
        raise MissingExtraError(f"this needs {library}, which is optional: run {command}") from error
