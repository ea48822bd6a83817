"""Remove moiré from photos and videos of screens, from scans and from fabric, and make realistic moiré.

The Python API is imported on first use, so that `moirekit --help` and ComfyUI's start-up do not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.errors import MoirekitError as MoirekitError
    from .core.models.loader import load_model as load_model
    from .core.pages.pipeline import PageWarning as PageWarning
    from .core.pages.pipeline import find_pages as find_pages
    from .core.pages.pipeline import scan as scan
    from .core.removal.detection import find_screens as find_screens
    from .core.removal.pipeline import NoScreenWarning as NoScreenWarning
    from .core.removal.pipeline import remove as remove
    from .core.synthesis.blend import blend as blend
    from .core.synthesis.patterns import pattern_as_svg as pattern_as_svg
    from .core.synthesis.patterns import sample_pattern as sample_pattern
    from .core.synthesis.pipeline import add as add
    from .core.synthesis.pipeline import refine_tone as refine_tone

__version__ = "0.3.0"

WEB_DIRECTORY = "comfy_nodes/web"

_EXPORT_MODULES = {
    "MoirekitError": ".core.errors",
    "NoScreenWarning": ".core.removal.pipeline",
    "PageWarning": ".core.pages.pipeline",
    "add": ".core.synthesis.pipeline",
    "blend": ".core.synthesis.blend",
    "find_pages": ".core.pages.pipeline",
    "find_screens": ".core.removal.detection",
    "load_model": ".core.models",
    "pattern_as_svg": ".core.synthesis.patterns",
    "refine_tone": ".core.synthesis.pipeline",
    "remove": ".core.removal.pipeline",
    "sample_pattern": ".core.synthesis.patterns",
    "scan": ".core.pages.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORT_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_EXPORT_MODULES])


def comfy_entrypoint() -> Any:
    """Return the node pack. ComfyUI calls this when this directory is in `custom_nodes`."""
    from .comfy_nodes.extension import MoirekitExtension

    return MoirekitExtension()
