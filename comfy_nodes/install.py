"""Installs, uninstalls and checks the ComfyUI node pack. Imports neither ComfyUI nor torch.

The pack is copied rather than symlinked: ComfyUI has its own Python, possibly another version or in a container, and
creating symlinks on Windows requires a privilege that few users have.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from ..core.diagnostics import DiagnosticResult
from ..core.errors import MoirekitError
from ..core.io.installation import Installation
from .environment import check_libraries

_PACK_DIRECTORY = Path(__file__).resolve().parents[1]
_PACK_FILE_PATTERNS = (
    "__init__.py",
    "requirements.txt",
    "core/**/*",
    "comfy_nodes/**/*",
    "weights/**/*",
    "example_workflows/**/*",
)
# Relative to the home directory: a git clone, the legacy desktop application, and comfy-cli.
_DEFAULT_LOCATIONS = ("ComfyUI", "Documents/ComfyUI", "comfy/ComfyUI")
_NOT_FOUND_MESSAGE = "found no ComfyUI here or in the default locations"


def install_nodes(directory: Path | None = None, python: Path | None = None) -> list[str]:
    """Copy the pack into ComfyUI and check its Python's libraries.

    Args:
        directory: ComfyUI's directory or its `custom_nodes` directory. Searched for if None.
        python: ComfyUI's interpreter. Searched for if None.

    Returns:
        Status lines for the user.
    """
    custom_nodes = _require_custom_nodes(directory)
    target = custom_nodes / "moirekit"
    if target.is_symlink():
        raise MoirekitError(f"{target} is a symlink that this command did not create: update its target instead")
    Installation(target).check_overwrite()
    if other_packs := [pack for pack in _find_installed_packs(custom_nodes) if pack != target]:
        raise MoirekitError(f"the nodes are already in {other_packs[0]}: update that, or move it away")

    Installation(target).write(_read_pack_files())
    library_status = check_libraries(target / "requirements.txt", custom_nodes.parent, python).text
    return [f"Installed the nodes in {target}", library_status, "Restart ComfyUI; the nodes are under image > moire."]


def uninstall_nodes(directory: Path | None = None) -> list[str]:
    """Remove the files that `install_nodes` copied to `directory`, and return status lines."""
    installation = Installation(_require_custom_nodes(directory) / "moirekit")
    if not installation.is_managed:
        raise MoirekitError(f"this command has installed nothing in {installation.directory.parent}")
    installation.remove()
    return [installation.format_removal_message("nodes")]


def check_installation(directory: Path | None = None, python: Path | None = None) -> Iterator[DiagnosticResult]:
    """Yield whether the pack is installed once, is up to date, and has its libraries. See `install_nodes`."""
    custom_nodes = _find_custom_nodes(directory)
    if custom_nodes is None:
        yield DiagnosticResult(None, _NOT_FOUND_MESSAGE)
        return
    packs = _find_installed_packs(custom_nodes)
    if not packs:
        yield DiagnosticResult(None, f"the nodes are not in {custom_nodes}: run `moirekit install comfyui`")
    elif len(packs) > 1:
        yield DiagnosticResult(False, f"the nodes are in both {packs[0]} and {packs[1]}: keep one")
    elif Installation(packs[0]).is_managed and not Installation(packs[0]).contains_files(_read_pack_files()):
        yield DiagnosticResult(
            False, f"the nodes in {packs[0]} differ from this moirekit: run `moirekit install comfyui`"
        )
    else:
        yield DiagnosticResult(True, f"the nodes are in {packs[0]}")
        yield check_libraries(packs[0] / "requirements.txt", custom_nodes.parent, python)


def _find_custom_nodes(directory: Path | None) -> Path | None:
    """Resolve `directory`. If it is None, search the working directory, its parents and the default locations."""
    if directory is not None:
        directory = directory.expanduser().absolute()
        if not directory.parent.is_dir() or directory.is_file():
            raise MoirekitError(f"{directory} is not a directory: --dir expects ComfyUI's custom_nodes directory")
        return directory / "custom_nodes" if (directory / "custom_nodes").is_dir() else directory
    working_directory = Path.cwd()
    configured = [Path(path) for path in [os.environ.get("COMFYUI_PATH")] if path]
    candidates = [
        *configured,
        working_directory,
        working_directory / "ComfyUI",
        *working_directory.parents,
        *_find_desktop_installations(),
    ]
    candidates += [Path.home() / location for location in _DEFAULT_LOCATIONS]
    return next((location / "custom_nodes" for location in candidates if (location / "custom_nodes").is_dir()), None)


def _find_desktop_installations() -> list[Path]:
    """Return the desktop application's installations, newest first."""
    roots = [Path.home(), *(Path(path, "Comfy-Desktop") for path in [os.environ.get("LOCALAPPDATA")] if path)]
    found = (location for root in roots for location in root.glob("ComfyUI-Installs/*/ComfyUI"))
    return sorted(found, key=lambda location: location.stat().st_mtime, reverse=True)


def _require_custom_nodes(directory: Path | None) -> Path:
    if custom_nodes := _find_custom_nodes(directory):
        return custom_nodes
    raise MoirekitError(f"{_NOT_FOUND_MESSAGE}: pass its custom_nodes directory with --dir")


def _find_installed_packs(custom_nodes: Path) -> list[Path]:
    """Return every copy of this pack that ComfyUI would load, under any directory name."""
    found = (page.parents[3] for page in custom_nodes.glob("*/comfy_nodes/web/docs/MoirekitDemoire.md"))
    return sorted(pack for pack in found if pack.suffix != ".disabled")


def _read_pack_files() -> dict[str, bytes]:
    paths = sorted(
        path
        for pattern in _PACK_FILE_PATTERNS
        for path in _PACK_DIRECTORY.glob(pattern)
        if path.is_file() and path.suffix != ".pyc"
    )
    return {path.relative_to(_PACK_DIRECTORY).as_posix(): path.read_bytes() for path in paths}
