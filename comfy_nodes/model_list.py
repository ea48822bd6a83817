"""Lists and loads models for ComfyUI. Listing runs at startup, so it imports no network code."""

import re
import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING

import folder_paths
from comfy.model_management import get_torch_device

from ..core.errors import MoirekitError
from ..core.extras import MissingExtraError
from .libraries import PINNED_LIBRARIES, format_pip_command
from .runtime import run_cancellable

if TYPE_CHECKING:
    from ..core.models.descriptor import Model, ModelSource

_PACK_DIRECTORY = Path(__file__).resolve().parents[1]
_MODEL_CATEGORY = "moirekit"
_DEFAULT_MODEL_NAME = "fc3dnet-fast"
# A directory with any such file is listed even if it is incomplete. Loading it then reports the missing file.
_MODEL_SUFFIXES = (".safetensors", ".json")
# Checkpoint files are listed individually. Loading one reports how to import it.
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt")
_HUB_URL_PATTERN = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/)?([^/@]+/[^/@?#]+)(?:(?:/tree/|@)([^?#]+?))?/?(?:[?#].*)?"
)


def register_model_directory() -> None:
    """Add `models/moirekit` to the search paths that `extra_model_paths.yaml` defines for `moirekit`."""
    folder_paths.add_model_folder_path(_MODEL_CATEGORY, str(Path(folder_paths.models_dir, _MODEL_CATEGORY)))


def list_models() -> dict[str, str | Path]:
    """Map each menu entry to its model source: shipped models by name, then the user's as `local/NAME`."""
    shipped = (path.name for path in _find_model_paths(_PACK_DIRECTORY / "weights"))
    models: dict[str, str | Path] = {name: name for name in (_DEFAULT_MODEL_NAME, *shipped)}
    for root in map(Path, folder_paths.get_folder_paths(_MODEL_CATEGORY)):
        for path in _find_model_paths(root, _CHECKPOINT_SUFFIXES):
            # For duplicate names the first search path takes precedence, as in ComfyUI's own loaders.
            models.setdefault(("local" / path.relative_to(root)).as_posix(), path)
    return models


def compute_model_fingerprint(name: str | None) -> list[tuple[str, int, int]]:
    """Return the name, size and modification time of each file of the local model `name`, as a cache key."""
    path = list_models().get(name or "")
    files = sorted(filter(Path.is_file, path.iterdir())) if isinstance(path, Path) and path.is_dir() else []
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def load_selected_model(name: str | None, repository: str) -> "Model":
    """Load `repository` from the Hub if it is not empty, and otherwise the menu entry `name`."""
    from ..core.models.loader import REPOSITORY_PATTERN

    if repository := repository.strip():
        if url_match := _HUB_URL_PATTERN.fullmatch(repository):
            repository = "@".join(filter(None, url_match.groups()))
        # Workflows are untrusted input, so `repository` must not be able to name a path on the server.
        if not REPOSITORY_PATTERN.fullmatch(repository):
            raise MoirekitError(f"repository must be owner/repo or owner/repo@revision, or empty, got {repository}")
        return run_cancellable(lambda: load_core_model(repository))
    models = list_models()
    if name is not None and name not in models:
        raise MoirekitError(
            f"there is no model {name}: put its directory in models/{_MODEL_CATEGORY}, or choose another"
        )
    return load_core_model(models.get(name or ""))


def load_core_model(source: "ModelSource", kind: str | None = None) -> "Model":
    """Call `load_model`, and turn a missing library into an error that contains the pip command for it."""
    from ..core.models.loader import load_model

    try:
        return load_model(source, kind)
    except (ImportError, MissingExtraError) as error:
        command = format_pip_command(Path(sys.executable), ["diffusers"], _get_pinned_versions())
        raise MoirekitError(
            f"this model requires a missing library ({error.__cause__ or error}): run {command} and restart ComfyUI"
        ) from error


def load_model_if_required(connected: "Model | None", kind: str, is_required: bool) -> "Model | None":
    """Return the `connected` model, or the shipped one if `is_required`. The core rejects a model it would not use."""
    return load_core_model(connected, kind) if is_required or connected else None


def load_removal_models(
    remover: "Model | None", detector: "Model | None", subject: str, is_video: bool = False
) -> dict[str, "Model | None"]:
    """Return the `model` and `finder` arguments for `subject`, with shipped models for inputs that are unconnected."""
    from ..core.removal.pipeline import load_remover

    return {
        "model": load_remover(remover, subject, is_video, get_torch_device()),
        "finder": load_model_if_required(detector, "finder", subject == "auto"),
    }


def _get_pinned_versions() -> dict[str, str]:
    versions = {package.name.lower().replace("_", "-"): package.version for package in distributions() if package.name}
    return {name: versions[name] for name in PINNED_LIBRARIES if name in versions}


def _find_model_paths(root: Path, file_suffixes: tuple[str, ...] = ()) -> list[Path]:
    """Return the model directories under `root`, and the files outside them that end in one of `file_suffixes`."""
    # Unlike Path.rglob, ComfyUI's search follows symlinks to directories.
    files, _ = folder_paths.recursive_search(str(root), excluded_dir_names=[".git", ".cache"])
    directories = {(root / file).parent for file in files if file.endswith(_MODEL_SUFFIXES)}
    return sorted(
        directories
        | {root / file for file in files if file.endswith(file_suffixes) and (root / file).parent not in directories}
    )
