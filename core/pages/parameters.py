"""The user parameters of `scan`. Nothing here imports torch."""

import re

from ..errors import MoirekitError
from ..parameters import ParameterSpec

_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d*)?")

ENHANCE_SPEC = ParameterSpec(
    "enhance",
    "Enhance",
    "auto",
    "How to correct light and color: auto evens out a document and leaves a photo as it is, document always evens out "
    "the background, photo only stretches the levels, and none keeps the tones.",
    choices=("auto", "document", "photo", "none"),
)


def parse_corners(text: str, name: str) -> list[tuple[float, float]]:
    """Parse four (x, y) pairs, separated by commas or spaces. `name` is the parameter's name in the error message."""
    values = text.replace(",", " ").split()
    if len(values) != 8 or not all(map(_NUMBER_PATTERN.fullmatch, values)):
        raise MoirekitError(f"{name} must be eight numbers, as in 10,20,900,30,880,600,15,580, not {text!r}")
    return [(float(x), float(y)) for x, y in zip(values[::2], values[1::2], strict=True)]
