"""What the container parsers share."""

from collections.abc import Hashable
from pathlib import Path

type Inventory = dict[Hashable, str]
"""The content of a file. Each key identifies an item by its value, and maps to its name in a warning."""

TRUNCATION_ERROR = "it is cut short"
COPY_BLOCK_BYTES = 2**22


def insert_bytes(path: Path, offset: int, data: bytes) -> None:
    """Insert `data` into the file at `offset`, in constant memory."""
    with path.open("r+b") as file:
        end = file.seek(0, 2)
        while data and end > offset:
            start = file.seek(max(offset, end - COPY_BLOCK_BYTES))
            block = file.read(end - start)
            file.seek(start + len(data))
            file.write(block)
            end = start
        file.seek(offset)
        file.write(data)


def format_fourcc(fourcc: bytes) -> str:
    """Return a four-character code as printable text."""
    return fourcc.decode("latin-1").strip() if fourcc.decode("latin-1").isprintable() else fourcc.hex()
