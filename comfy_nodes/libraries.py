"""Builds pip commands that are safe for ComfyUI's environment. Both the nodes and the installer use this."""

from collections.abc import Mapping
from pathlib import Path

PINNED_LIBRARIES = ("huggingface-hub", "transformers", "numpy", "torch")
"""Without pins, pip can upgrade these to versions that ComfyUI does not support."""


def format_pip_command(python: Path, libraries: list[str], installed: Mapping[str, str]) -> str:
    """Return a command that installs `libraries` and pins `PINNED_LIBRARIES` at their `installed` versions."""
    pins = [f"{name}=={installed[name]}" for name in PINNED_LIBRARIES if name in installed]
    return " ".join([f'"{python}" -m pip install', *libraries, *pins])
