"""The bundled models, and the named configurations of the remover networks."""

from pathlib import Path

from ..errors import MoirekitError
from ..networks import NETWORKS
from ..networks.base import Remover
from ..removal.subjects import SUBJECTS
from .descriptor import ModelConfig
from .serialization import CONFIG_FILE

BUNDLED_MODELS_DIRECTORY = Path(__file__).resolve().parents[2] / "weights"
_DEFAULT_MODEL_BY_KIND = {"finder": "finder", "tone": "tone", "generator": "generator"}
NETWORK_PRESETS = {
    preset: ModelConfig(name, arguments)
    for name, network_type in NETWORKS.items()
    if issubclass(network_type, Remover)
    for preset, arguments in network_type.presets.items()
}


def get_default_model(kind: str, subject: str) -> str:
    """Return the name of the bundled model of `kind`. Only a remover depends on `subject`."""
    name = SUBJECTS[subject].default_model if kind == "remover" else _DEFAULT_MODEL_BY_KIND[kind]
    if name is None:
        raise MoirekitError(f"subject {subject} runs no network, so it takes no model; omit the model")
    return name


def list_default_models() -> list[str]:
    """Return the names of the models that a complete installation must contain."""
    removers = [
        name for subject in SUBJECTS.values() for name in (subject.default_model, subject.cpu_video_model) if name
    ]
    return list(dict.fromkeys([*removers, *_DEFAULT_MODEL_BY_KIND.values()]))


def list_bundled_models() -> list[str]:
    """Return the names of the models that this installation contains."""
    return sorted(path.parent.name for path in BUNDLED_MODELS_DIRECTORY.glob(f"*/{CONFIG_FILE}"))
