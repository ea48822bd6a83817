"""Installs, uninstalls and checks the GIMP plug-in. Does not import torch."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.diagnostics import DiagnosticResult
from ...core.errors import MoirekitError
from ...core.io.installation import Installation
from ..filters import HOST_DIRECTORY, FilterName, compute_compatibility_hash, describe_procedures
from ..host.client import SETTINGS_FILE, PluginError, Worker
from .profiles import GimpVersion, PluginDirectory, find_plugin_directories

# GIMP runs the file that has the same name as its directory.
_PLUGIN_DIRECTORY_NAME = "moirekit"
_ENTRY_POINT_FILE = "moirekit.py"
# These locate the Hub token. Record them, because GIMP may not inherit them and some builds override the cache.
_HUB_ENVIRONMENT_VARIABLES = ("HF_HOME", "XDG_CACHE_HOME")
_NOT_FOUND_MESSAGE = "found no profile of GIMP 3 or 2.10"
_MENU_PATHS = "Filters > Enhance > Remove Moiré, Filters > Artistic > Add Moiré, and two in Filters > Render > Pattern"


def install_filters(
    directory: Path | None = None, gimp_version: GimpVersion | None = None, python: Path | None = None
) -> list[str]:
    """Install the plug-in.

    Args:
        directory: A plug-in directory or a profile. Defaults to every profile of the user.
        gimp_version: See `find_plugin_directories`.
        python: The interpreter that runs the worker. Defaults to the current one.

    Returns:
        Status lines for the user.
    """
    locations = find_plugin_directories(directory, gimp_version)
    if not locations:
        raise MoirekitError(
            f"{_NOT_FOUND_MESSAGE}: start GIMP once, or pass --dir with a directory from "
            "Edit > Preferences > Folders > Plug-ins"
        )
    for location in locations:
        _get_installation(location).check_overwrite()
    python = (python or Path(sys.executable)).expanduser()
    # Do not resolve symlinks: a virtual environment's interpreter links to the base interpreter.
    python = (python if python.is_file() else Path(shutil.which(python) or python)).absolute()
    environment = {name: os.environ[name] for name in _HUB_ENVIRONMENT_VARIABLES if name in os.environ}

    for location in locations:
        _get_installation(location).write(_build_plugin_files(location.gimp_version, str(python), environment))
        (location.directory / _PLUGIN_DIRECTORY_NAME / _ENTRY_POINT_FILE).chmod(0o755)
    lines = [
        f"Installed the filters for GIMP {location.gimp_version} in {location.directory / _PLUGIN_DIRECTORY_NAME}"
        for location in locations
    ]
    lines.append(
        f"The filters run on {python}"
        + ("" if python.is_file() else ", which does not exist: the filters cannot run without it")
    )
    return [*lines, f"Restart GIMP; the filters are at {_MENU_PATHS}."]


def uninstall_filters(directory: Path | None = None, gimp_version: GimpVersion | None = None) -> list[str]:
    """Remove the plug-in and return status lines. The arguments are those of `install_filters`."""
    installations = [
        installation
        for installation in map(_get_installation, find_plugin_directories(directory, gimp_version))
        if installation.is_managed
    ]
    for installation in installations:
        installation.remove()
    return [installation.format_removal_message("filters") for installation in installations] or [
        "The filters are not installed; nothing was removed."
    ]


def check_installation(
    directory: Path | None = None, gimp_version: GimpVersion | None = None
) -> Iterator[DiagnosticResult]:
    """Yield whether each profile's plug-in is up to date, and whether its worker can process a small image."""
    locations = find_plugin_directories(directory, gimp_version)
    if not locations:
        yield DiagnosticResult(None, _NOT_FOUND_MESSAGE)
    interpreters: dict[str, None] = {}
    for location in locations:
        target = location.directory / _PLUGIN_DIRECTORY_NAME
        if not (target / SETTINGS_FILE).is_file():
            yield DiagnosticResult(None, f"the filters are not in {location.directory}: run `moirekit install gimp`")
        elif current := _read_settings_if_current(target, location if gimp_version or not directory else None):
            yield DiagnosticResult(True, f"the filters for GIMP {current[0]} are in {target}")
            interpreters[current[1]] = None
        else:
            yield DiagnosticResult(
                False, f"the filters in {target} are damaged or out of date: run `moirekit install gimp`"
            )
    yield from map(_check_worker, interpreters)


def _build_plugin_files(gimp_version: GimpVersion, python: str, environment: dict[str, str]) -> dict[str, bytes]:
    """Return the contents of the files to install, by file name."""
    entry_point, excluded_prefix = ("gimp3.py", "gimp2") if gimp_version == "3" else ("gimp2.py", "gimp3")
    settings: dict[str, Any] = {
        "gimp": gimp_version,
        "python": python,
        "environment": environment,
        "compatibility_hash": compute_compatibility_hash(),
    }
    settings["filters"] = describe_procedures(gimp_version)
    sources = (path for path in sorted(HOST_DIRECTORY.glob("*.py")) if not path.name.startswith((excluded_prefix, "_")))
    # Reading as text converts CRLF, which would break the shebang line, to LF.
    files = {
        _ENTRY_POINT_FILE if path.name == entry_point else path.name: path.read_text("utf-8").encode()
        for path in sources
    }
    files |= {path.name: path.read_bytes() for path in sorted(HOST_DIRECTORY.glob("*.jpg")) if gimp_version == "3"}
    return {SETTINGS_FILE: json.dumps(settings, indent=1).encode(), **files}


def _get_installation(location: PluginDirectory) -> Installation:
    sources = (file.name for file in HOST_DIRECTORY.glob("*.*"))
    return Installation(location.directory / _PLUGIN_DIRECTORY_NAME, (SETTINGS_FILE, _ENTRY_POINT_FILE, *sources))


def _read_settings_if_current(target: Path, location: PluginDirectory | None) -> tuple[GimpVersion, str] | None:
    """Return the GIMP version and interpreter of the installation in `target`, or None if it is outdated or damaged."""
    try:
        settings = json.loads((target / SETTINGS_FILE).read_bytes())
        gimp_version, python = location.gimp_version if location else settings["gimp"], settings["python"]
        is_current = Installation(target).contains_files(
            _build_plugin_files(gimp_version, python, settings["environment"])
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return (gimp_version, python) if is_current and os.access(target / _ENTRY_POINT_FILE, os.X_OK) else None


def _check_worker(python: str) -> DiagnosticResult:
    try:
        with Worker(
            {"python": python, "environment": {}, "compatibility_hash": compute_compatibility_hash()}
        ) as worker:
            worker.start()
            worker.open_layer(
                {"width": 32, "height": 32, "format": "Y' u8", "active_channels": [True]}, [bytes(32 * 32)]
            )
            worker.wait_for_result(worker.request_render(FilterName.REMOVE, {}, [0, 0, 32, 32]), lambda _: None)
    except PluginError as error:
        return DiagnosticResult(False, error.text)
    return DiagnosticResult(True, f"the filters' worker runs on {python}")
