"""Discovery of GIMP's per-user plug-in directories."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

GimpVersion = Literal["3", "2.10"]

# Glob patterns relative to the home directory. Each match contains one profile per GIMP version.
_PROFILE_ROOT_PATTERNS = (
    ".config/GIMP",
    ".var/app/org.gimp.GIMP/config/GIMP",  # Flatpak
    "snap/gimp/current/.config/GIMP",
    "Library/Application Support/GIMP",
    "AppData/Roaming/GIMP",
    "AppData/Local/Packages/GIMP*/LocalCache/Roaming/GIMP",  # Microsoft Store
)
_PROFILE_ENVIRONMENT_VARIABLES: dict[str, GimpVersion] = {"GIMP3_DIRECTORY": "3", "GIMP2_DIRECTORY": "2.10"}


class PluginDirectory(NamedTuple):
    """A plug-in directory and the GIMP version that loads it."""

    directory: Path
    gimp_version: GimpVersion


def find_plugin_directories(
    directory: Path | None = None, gimp_version: GimpVersion | None = None
) -> list[PluginDirectory]:
    """Find the directories to install the plug-in into.

    Args:
        directory: A plug-in directory or a profile. If None, all of the user's profiles are searched.
        gimp_version: The version that loads `directory`, or the version to restrict the search to.

    Returns:
        The plug-in directories, which may not exist yet.
    """
    if directory is not None:
        directory = directory.expanduser().absolute()
        if (directory / "plug-ins").is_dir() or _parse_profile_version(directory):
            directory /= "plug-ins"
        return [PluginDirectory(directory, gimp_version or _parse_profile_version(directory.parent) or "3")]

    home = Path.home()
    profile_roots = [root for pattern in _PROFILE_ROOT_PATTERNS for root in sorted(home.glob(pattern))]
    profile_roots += [Path(os.environ[name], "GIMP") for name in ("XDG_CONFIG_HOME", "APPDATA") if os.environ.get(name)]
    profiles: dict[Path, GimpVersion | None] = {
        profile: _parse_profile_version(profile) for root in profile_roots for profile in sorted(root.glob("*"))
    }
    for name, version in _PROFILE_ENVIRONMENT_VARIABLES.items():
        if os.environ.get(name):
            profiles.setdefault(home / os.environ[name], version)
    directories: dict[Path, PluginDirectory] = {}
    for profile, version in profiles.items():
        if version and gimp_version in (None, version) and profile.is_dir():
            directories.setdefault(profile.resolve(), PluginDirectory(profile / "plug-ins", version))
    return list(directories.values())


def _parse_profile_version(profile: Path) -> GimpVersion | None:
    if re.fullmatch(r"3\.\d+", profile.name):
        return "3"
    return "2.10" if profile.name == "2.10" else None
