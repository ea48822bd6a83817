"""The Debian 12 packages that provide the default images and fonts, and downloading them without root."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import MoirekitError


@dataclass(frozen=True)
class DebianPackageSource:
    """The files of one package whose paths match the regular expression `files`. Its copyright file has the details."""

    package: str
    files: str
    license_name: str
    weight: int = 1  # The sampling weight of each image. People are rare in these packages and common on screens.
    downscale_factor: float = 0.8  # The maximum scale. Downscaling hides earlier compression artifacts.
    stride: int = 1  # Keep every Nth image, for sets of similar images.


_GCOMPRIS_LICENSE = "CC-BY, CC-BY-SA, CC0 or public domain, by picture"
_PORTRAIT_NAME_PATTERN = r"anne_helene|bar55.*|cold_water|grand_canyon_[12]|jesper.*|new_wave.*|pool|qt-logo|wayne"
IMAGE_SOURCES = (
    DebianPackageSource("kphotoalbum", rf"demo/({_PORTRAIT_NAME_PATTERN})\.jpg", "GPL-2+", weight=3),
    DebianPackageSource(
        "python3-skimage", r"data/(astronaut|camera)\.png", "public domain or CC0", weight=4, downscale_factor=1
    ),
    DebianPackageSource(
        "python-matplotlib-data", r"grace_hopper\.jpg", "public domain", weight=4, downscale_factor=0.9
    ),
    DebianPackageSource(
        "python3-skimage",
        r"data/(brick|chelsea|coffee|grass|gravel|motorcycle_left)\.png",
        "BSD-3-Clause or CC0",
        downscale_factor=1,
    ),
    DebianPackageSource(
        "gcompris-qt-data", r"/(erase|details|explore_(monuments|\w+_animals))\.rcc", _GCOMPRIS_LICENSE
    ),
    DebianPackageSource("gcompris-qt-data", r"/explore_world_music\.rcc", _GCOMPRIS_LICENSE, weight=2),
    DebianPackageSource("gcompris-qt-data", r"/lang\.rcc", _GCOMPRIS_LICENSE, stride=8),
    DebianPackageSource("forensics-samples-files", r"original-files/pic./IMG_.*", "CC-BY-SA-4.0", weight=2),
    DebianPackageSource(
        "opencv-doc",
        r"examples/(data/(aloeL|board|building|fruits|graf1|leuvenA)|text/scenetext0[3-6])\.(jpg|png)",
        "Apache-2.0 and BSD-3-Clause",
    ),
    DebianPackageSource("plasma-workspace-data", r"avatars/photos/.*\.png", "CC0-1.0", downscale_factor=1),
    DebianPackageSource("plasma-workspace-wallpapers", r"/images/(2560x1600|5120x2880)\.jpg", "GPL-2+"),
    DebianPackageSource(
        "gnome-control-center-data", r"pixmaps/faces/[^/]*\.jpg", "GPL-2+ or CC0-1.0", downscale_factor=0.9
    ),
    DebianPackageSource("mate-backgrounds", r"nature/.*\.jpg", "GPL-2+ or CC-BY-SA-4.0"),
    DebianPackageSource("lomiri-wallpapers-16.04", r"backgrounds/.*\.jpg", "CC-BY, CC-BY-SA or CC0, by picture"),
    DebianPackageSource("ukui-wallpapers", r"backgrounds/.*\.(jpg|png)", "CC-BY-SA-3.0", stride=2),
    DebianPackageSource("palapeli-data", r"collection/.*\.jpg", "GPL-2+"),
    DebianPackageSource("tuxpaint-data", r"templates/.*\.jpg", "GPL-2+ or public domain", stride=2),
    DebianPackageSource(
        "wordpress-theme-twentytwentyone", r"assets/images/.*\.jpg", "GPL-2+", downscale_factor=0.6, stride=2
    ),
    DebianPackageSource(
        "debian-handbook",
        r"en-US/images/(evolution|firefox|fwbuilder|gnome|kde|kmail|synaptic|thunderbird|webmin|wireshark|xfce)\.png",
        "GPL-2+ or CC-BY-SA-3.0",
        downscale_factor=1,
    ),
)
FONT_SOURCES = {
    "text": DebianPackageSource("fonts-liberation2", r"(Sans-(Regular|Bold)|Serif-(Regular|Italic))\.ttf", "OFL-1.1"),
    "code": DebianPackageSource("fonts-dejavu-core", r"DejaVuSansMono\.ttf", "Bitstream Vera"),
    "chinese": DebianPackageSource("fonts-wqy-microhei", r"wqy-microhei\.ttc", "Apache-2.0"),
}


def extract_package(package: str, temp_directory: Path) -> Path:
    """Download and extract a package once, without installing it.

    Args:
        package: The package's name.
        temp_directory: The parent of the extracted directory.

    Returns:
        The directory that holds the package's files.

    Raises:
        MoirekitError: If apt-get is missing or the download fails.
    """
    directory = temp_directory / package
    if directory.exists():
        return directory
    if not shutil.which("apt-get"):
        raise MoirekitError("the default images come from Debian, and apt-get is missing; use --from with a directory")
    directory.mkdir()
    try:
        subprocess.run(["apt-get", "download", package], cwd=directory, check=True, capture_output=True, text=True)
        (archive,) = directory.glob("*.deb")
        subprocess.run(["dpkg-deb", "-x", archive, directory], check=True, capture_output=True, text=True)
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.split())
        raise MoirekitError(f"can't get {package} ({cause}): run apt-get update on Debian 12, or use --from") from error
    archive.unlink()
    return directory


def read_package_files(source: DebianPackageSource, directory: Path) -> list[tuple[str, bytes]]:
    """Return the installed path and the bytes of each file of `source` in the extracted package `directory`."""
    files = []
    for path in sorted(directory.rglob("*")):
        name = "/" + path.relative_to(directory).as_posix()
        if re.search(f"({source.files})$", name) and path.is_file() and not path.is_symlink():
            files += (
                _extract_webp_files(name, path.read_bytes()) if path.suffix == ".rcc" else [(name, path.read_bytes())]
            )
    return files[:: source.stride]


def read_copyright(package: str, directory: Path) -> bytes:
    """Return the copyright file of `package`, which is extracted in `directory`."""
    return (directory / "usr/share/doc" / package / "copyright").read_bytes()


def _extract_webp_files(name: str, resources: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the WebP files in a Qt resource file, which stores them verbatim. Each header holds the file length."""
    for index, match in enumerate(re.finditer(rb"RIFF(....)WEBP", resources, re.DOTALL)):
        yield f"{name}#{index}", resources[match.start() : match.start() + 8 + int.from_bytes(match[1], "little")]
