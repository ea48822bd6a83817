"""The directory layouts of paired data sets. Does not import torch."""

from typing import Literal, NamedTuple

LayoutName = Literal["auto", "uhdm", "fhdmi", "tip2018", "lcdmoire", "folder"]


class FilePattern(NamedTuple):
    """Selects the images under `directory` whose stems match the regular expression `stem`, which captures the pair's
    name.
    """

    directory: str
    stem: str
    example: str


LAYOUTS: dict[LayoutName, tuple[FilePattern, FilePattern]] = {
    "folder": (FilePattern("photo", "(.+)", "photo/a.jpg"), FilePattern("target", "(.+)", "target/a.png")),
    "fhdmi": (
        FilePattern("source", "src_(.+)", "source/src_00001.png"),
        FilePattern("target", ".{4}(.+)", "target/tar_00001.png"),
    ),
    "tip2018": (
        FilePattern("source", "(.+)_source", "source/a_source.png"),
        FilePattern("target", "(.+)_target", "target/a_target.png"),
    ),
    "lcdmoire": (FilePattern("moire", "(.+)", "moire/000001.jpg"), FilePattern("clear", "(.+)", "clear/000001.jpg")),
    "uhdm": (FilePattern("", "(.+)_moire", "0001_moire.jpg"), FilePattern("", "(.+)_gt", "0001_gt.jpg")),
}
