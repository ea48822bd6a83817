"""Resumable training state in one atomically written safetensors file, and the identity check on resume."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ...core.errors import MoirekitError
from ...core.io.atomic import write_atomically
from ...core.models import ModelConfig
from ...core.models.loader import resolve_model_directory
from ...core.models.serialization import WEIGHTS_FILE
from .schedule import TrainingState

CHECKPOINT_FILE = "checkpoint.safetensors"
_MODEL_FIELDS = ("generator", "tone_model")
_SIDECAR_SUFFIXES = (".db", ".ini", ".txt", ".md", ".xmp")  # Created by file managers and photo editors.
_IGNORED_FIELDS = ("settings", "held_out")
# Fields added since format version 2, with the value that older runs implicitly used.
_ADDED_FIELD_DEFAULTS = {"detail_weight": 0, "teacher": None}
_REPLACED_GENERATOR_FINGERPRINT = "f7379f1d174a810e"  # The weights that were bundled before 0.3.0.


def compute_identity(value: Any, name: str = "") -> dict[str, Any]:
    """Flatten a run's inputs into the JSON-serializable values that must match on resume.

    Args:
        value: A dataclass, mapping or scalar, possibly nested.
        name: The key prefix of `value`.

    Returns:
        Values by space-separated key path. Paths and models are replaced by content fingerprints, so they can be moved.
    """
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        identities = (
            compute_identity(item, f"{name} {key}".strip()) for key, item in value.items() if key not in _IGNORED_FIELDS
        )
        return {key: item for identity in identities for key, item in identity.items()}
    if isinstance(value, str) and name.endswith(_MODEL_FIELDS):
        value = resolve_model_directory(value) / WEIGHTS_FILE
    return {name: _compute_fingerprint(value) if isinstance(value, Path) else json.loads(json.dumps(value))}


def find_identity_mismatch(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Describe the first value that differs between two run identities.

    A key that only one identity has is skipped, because older format versions record fewer keys. Renaming a stored
    field therefore disables its check.

    Args:
        saved: The identity stored with the run.
        current: The identity of the current command.

    Returns:
        A phrase such as "seed is 0, not 1", or None if the identities match.
    """
    saved = {**_ADDED_FIELD_DEFAULTS, **saved}
    for key, value in json.loads(json.dumps(current)).items():
        if saved.get(key, value) != value:
            return f"{key} is {saved[key]!r}, not {value!r}"
    return None


def _compute_fingerprint(path: Path) -> str:
    """Hash a file's bytes, or a directory's file names and sizes, since its contents may be many gigabytes."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    files = (
        file for file in sorted(path.rglob("*")) if file.is_file() and file.suffix.lower() not in _SIDECAR_SUFFIXES
    )
    listing = [(file.relative_to(path).as_posix(), file.stat().st_size) for file in files if file.name[0] != "."]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]


def save_checkpoint(path: Path, identity: dict[str, Any], state: TrainingState, tensors: dict[str, Tensor]) -> None:
    """Write a checkpoint atomically.

    Args:
        path: The checkpoint file.
        identity: The JSON-serializable values that a resumed run must match.
        state: The run's counters.
        tensors: Optimizer state and module buffers by key, on any device.
    """
    cpu_tensors = {key: value.to("cpu", copy=True).contiguous() for key, value in tensors.items()}
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(
            save(cpu_tensors, {"identity": json.dumps(identity), "position": json.dumps(asdict(state))})
        )


def _migrate_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """Drop the fingerprint of a replaced bundled model, and parse format version 1's fields from its description."""
    identity = {key: value for key, value in identity.items() if value != _REPLACED_GENERATOR_FINGERPRINT}
    description = identity.get("data", "")
    if crop_match := re.search(r"Crops of (\d+)(?:, then (\d+))? pixels", description):
        identity["crop"] = int(crop_match[1])
    if crop_match and (loss_match := re.search(r"; loss `([\w-]+)`\.$", description)):
        source_phrases = {
            "Real": "pairs from",
            "Simulated": "Simulated",
            "Shooting": "Shooting",
            "Blended": "blended by",
        }
        sources = sorted(kind for kind, phrase in source_phrases.items() if phrase in re.sub("`.*?`", "", description))
        identity |= {
            "final_crop": crop_match[2] and int(crop_match[2]),
            "loss": loss_match[1],
            "kind of source": sources,
        }
    return identity


def load_checkpoint(path: Path, identity: dict[str, Any], tensors: dict[str, Tensor]) -> TrainingState:
    """Load a checkpoint into `tensors` in place.

    Args:
        path: The checkpoint file.
        identity: The identity of the current command.
        tensors: The destination tensors by key.

    Returns:
        The stored counters.

    Raises:
        MoirekitError: If the stored identity differs from `identity`, or the file is corrupt.
    """
    with _open_checkpoint(path) as file:
        if mismatch := find_identity_mismatch(_migrate_identity(json.loads(file.metadata()["identity"])), identity):
            raise MoirekitError(
                f"{path.parent} contains a run whose {mismatch}; "
                "repeat its command to resume it, or choose another --output"
            )
        for key, tensor in tensors.items():
            tensor.copy_(file.get_tensor(key))
        return TrainingState(**json.loads(file.metadata()["position"]))


def read_checkpoint_config(run_directory: Path) -> ModelConfig | None:
    """Return the network and the arguments that the run in `run_directory` trains, or None if it has no checkpoint."""
    if not (path := run_directory / CHECKPOINT_FILE).exists():
        return None
    with _open_checkpoint(path) as file:
        stored = json.loads(file.metadata()["identity"])["network"]
        return ModelConfig(stored["network"], stored["arguments"])


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError, LookupError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise MoirekitError(f"checkpoint {path} is damaged ({error}); choose another --output") from error
