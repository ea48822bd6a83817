"""Finds ComfyUI's Python interpreter and checks its installed libraries, for the installer."""

import json
import re
import subprocess
import sys
from pathlib import Path

from ..core.diagnostics import DiagnosticResult
from ..core.errors import MoirekitError
from .libraries import format_pip_command

_LIST_LIBRARIES_SCRIPT = (
    "import importlib.metadata as m, json;"
    "print(json.dumps({d.name: d.version for d in reversed(list(m.distributions())) if d.name}))"
)
_INTERPRETER_PATHS = (
    *(f"{venv}/{program}" for venv in (".venv", "venv") for program in ("bin/python", "Scripts/python.exe")),
    "python_embeded/python.exe",  # Misspelled in ComfyUI's portable build.
)


def check_libraries(requirements: Path, comfyui_directory: Path, python: Path | None) -> DiagnosticResult:
    """Report whether ComfyUI's interpreter has the libraries in `requirements`. If `python` is None, search for it."""
    python, installed = _find_python(comfyui_directory, python)
    if python is None:
        return DiagnosticResult(
            None, "ComfyUI's Python was not found, so its libraries were not checked; specify it with --python"
        )
    if missing := _find_missing_requirements(requirements, installed):
        command = format_pip_command(python, missing, installed)
        return DiagnosticResult(False, f"ComfyUI's Python lacks {', '.join(missing)}: run {command}")
    if "diffusers" not in installed:
        command = format_pip_command(python, ["diffusers"], installed)
        return DiagnosticResult(
            True, f"{python} supports everything except the diffusion engine; to add it, run {command}"
        )
    return DiagnosticResult(True, f"{python} has every library that the nodes require")


def _find_python(comfyui_directory: Path, explicit_python: Path | None) -> tuple[Path | None, dict[str, str]]:
    """Return the interpreter and its library versions. A discovered interpreter must have ComfyUI's front end."""
    if explicit_python:
        return explicit_python, _list_libraries(explicit_python)
    candidates = [
        directory / python
        for directory in (comfyui_directory, comfyui_directory.parent)
        for python in _INTERPRETER_PATHS
    ]
    for python in filter(Path.is_file, [*candidates, Path(sys.executable)]):
        installed = _list_libraries(python)
        if "comfyui-frontend-package" in installed:
            return python, installed
    return None, {}


def _list_libraries(python: Path) -> dict[str, str]:
    try:
        listing = subprocess.run([python, "-E", "-c", _LIST_LIBRARIES_SCRIPT], capture_output=True, check=True).stdout
        return {
            _normalize_package_name(name): version for name, version in json.loads(listing.splitlines()[-1]).items()
        }
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError) as error:
        raise MoirekitError(f"{python} is not a working Python interpreter: pass ComfyUI's with --python") from error


def _find_missing_requirements(requirements: Path, installed: dict[str, str]) -> list[str]:
    names = re.findall(r"^[\w.-]+", requirements.read_text(encoding="utf-8"), re.MULTILINE)
    return [name for name in names if _normalize_package_name(name) not in installed]


def _normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
