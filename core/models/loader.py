"""Loading a model by name, directory or Hub repository."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Literal, overload

from ..errors import MoirekitError
from ..networks.base import Network, Remover
from ..networks.detector import ScreenDetector
from ..networks.generator import Generator
from ..networks.trn import ToneRefiner
from ..removal.subjects import DEFAULT_SUBJECT
from .descriptor import Model, ModelSource
from .registry import BUNDLED_MODELS_DIRECTORY, get_default_model, list_bundled_models
from .serialization import CONFIG_FILE, WEIGHTS_FILE, read_model

REPOSITORY_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?")


def resolve_model_directory(source: str | Path) -> Path:
    """Return the directory for a bundled name, a path, or `owner/repo[@revision]`, which is downloaded."""
    if isinstance(source, str) and source in list_bundled_models():
        return BUNDLED_MODELS_DIRECTORY / source
    path = Path(os.path.expanduser(source))  # noqa: PTH111  Path.expanduser raises for an unknown user.
    if path.is_dir():
        return path.resolve()
    if path.is_file():
        raise MoirekitError(
            f"{source} is a file, but a model is a directory with {CONFIG_FILE} and {WEIGHTS_FILE}; "
            "`moirekit import` makes one from a published checkpoint"
        )
    if isinstance(source, str) and (match := REPOSITORY_PATTERN.fullmatch(source)):
        from .hub import download_model  # The Hub's client is slow to import.

        return download_model(match[1], match[2])
    raise MoirekitError(
        f"there is no model {source}: give {', '.join(list_bundled_models())}, a directory or owner/repo"
    )


@overload
def load_model(source: ModelSource, kind: Literal["finder"]) -> Model[ScreenDetector]: ...
@overload
def load_model(source: ModelSource, kind: Literal["remover"], subject: str = ...) -> Model[Remover]: ...
@overload
def load_model(source: ModelSource, kind: Literal["tone"]) -> Model[ToneRefiner]: ...
@overload
def load_model(source: ModelSource, kind: Literal["generator"]) -> Model[Generator]: ...
@overload
def load_model(source: ModelSource = None, kind: str | None = None, subject: str = ...) -> Model[Network]: ...
def load_model(source: ModelSource = None, kind: str | None = None, subject: str = DEFAULT_SUBJECT) -> Model[Network]:
    """Load a model. The result is cached until its files change.

    Args:
        source: A bundled model's name, a directory, `owner/repo[@revision]` or a loaded model. None selects the
            bundled model for `kind` and `subject`.
        kind: "remover", "finder", "tone" or "generator". None accepts any kind, and defaults to a remover.
        subject: The subject whose remover is the default.

    Returns:
        The model, which is shared between callers.

    Raises:
        MoirekitError: If the model does not exist, is corrupt, or is not of `kind`.
    """
    default_name = get_default_model(kind or "remover", subject)
    model = source if isinstance(source, Model) else _load_from_source(source or default_name)
    if kind and model.config.kind != kind:
        raise MoirekitError(
            f"model {model.name} is a {model.config.kind} model, but this needs a {kind} model, such as {default_name}"
        )
    return model


def _load_from_source(source: str | Path) -> Model[Network]:
    directory = resolve_model_directory(source)
    paths = [directory / CONFIG_FILE, directory / WEIGHTS_FILE]
    if missing_names := [path.name for path in paths if not path.is_file()]:
        raise MoirekitError(f"model {source} has no {' and no '.join(missing_names)}; give a complete model directory")
    file_versions = tuple((path.stat().st_mtime_ns, path.stat().st_size) for path in paths)
    return _read_cached_model(directory, str(source), file_versions)


@lru_cache(maxsize=8)
def _read_cached_model(directory: Path, name: str, _file_versions: tuple[tuple[int, int], ...]) -> Model[Network]:
    return read_model(directory, name)
