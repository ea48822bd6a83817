"""Model card formatting, and the redaction of local paths, since cards are published."""

import hashlib
import re
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData
from torch import nn

from ...core.models import ModelConfig
from ...core.models.loader import resolve_model_directory
from ...core.models.registry import BUNDLED_MODELS_DIRECTORY, NETWORK_PRESETS, list_bundled_models
from ...core.models.serialization import WEIGHTS_FILE, read_config
from ..config import TrainingConfig
from ..engine.schedule import TrainingState
from ..task import Task

_PIPELINE_TAGS = {"generator": "unconditional-image-generation", "finder": "image-segmentation"}
_MAX_COMMAND_DEPTH = 3  # As in `moirekit train remover`.
_COMMAND_NAMES = {"moirekit", "train", "experiment", "remover", "finder", "tone", "generator"}
_FLAG_OPTIONS = {"--compile", "--cuda-graph", "--half-weights", "--smoothing", "--with-real"}
_MODEL_OPTIONS = {"--init", "--network", "--teacher", "--generator", "--tone-model"}
_CHOICE_OPTION_NAMES = "blend connection device fusion layout loss optimiser precision preset source stage without"
_NUMERIC_OPTION_NAMES = (
    "banding bank-side bank-size batch checkpoint-seconds colourfulness crop detail-weight ema epochs "
    "final-crop images learning-rate minutes pattern-count pool reuse seed sharpness weight-decay"
)
_PUBLISHABLE_OPTIONS = {f"--{name}" for name in f"{_CHOICE_OPTION_NAMES} {_NUMERIC_OPTION_NAMES}".split()}


def format_model_card(config: ModelConfig, sections: Iterable[str]) -> str:
    """Join sections into a model card with Hub metadata.

    Args:
        config: The model's configuration, from which the metadata is derived.
        sections: Markdown sections. Empty ones are skipped, and YAML front matter in the first replaces the metadata.

    Returns:
        The card as Markdown.
    """
    text = "\n\n".join(section.strip() for section in sections if section) + "\n"
    if not text.startswith("---\n"):
        pipeline_tag = _PIPELINE_TAGS.get(config.kind, "image-to-image")
        metadata = ModelCardData(library_name="moirekit", pipeline_tag=pipeline_tag, tags=["moire", config.network])
        text = f"---\n{metadata.to_yaml()}\n---\n\n{text}"
    return str(ModelCard(text))


def count_parameters(network: nn.Module) -> int:
    """Return the number of scalar parameters in `network`."""
    return sum(parameter.numel() for parameter in network.parameters())


@cache  # Cached because the directory may be replaced or removed during the run.
def _describe_initial_model(source: str) -> str:
    """Describe the `--init` model. A local directory is identified by its weights' hash, never by its path."""
    directory = resolve_model_directory(source)
    if directory.parent == BUNDLED_MODELS_DIRECTORY:
        return f"the bundled `{directory.name}`"
    with (directory / WEIGHTS_FILE).open("rb") as file:
        digest = f"weights with the SHA-256 `{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}…`"
    is_local = Path(source).expanduser().is_dir()
    return (
        f"a local `{read_config(directory, source).network}` model ({digest})" if is_local else f"`{source}` ({digest})"
    )


def format_training_card(
    task: Task, config: TrainingConfig, state: TrainingState, hardware: str, is_finished: bool
) -> str:
    """Format the card of a trained model.

    Args:
        task: The trained task.
        config: The run's configuration.
        state: The run's counters and commands.
        hardware: A description of the devices and the precision.
        is_finished: Whether the run has ended.

    Returns:
        The card as Markdown.
    """
    commands = "\n".join(f"$ {redact_command(command)}" for command in state.commands)
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", commands))])
    optimizer = {"adamw": "AdamW", "muon": "Muon on the convolutions, AdamW on the rest"}[config.optimiser]
    properties = {
        "Images seen": f"{state.images:,} in {state.steps:,} steps" + ("" if is_finished else " (unfinished)"),
        "Time": f"{state.seconds / 60:.1f} minutes on {hardware}",
        "Optimizer": f"{optimizer}; learning rate {config.learning_rate:g}, schedule `{config.schedule}`",
        "Weights": f"moving average, decay {config.ema:g}" if config.ema else "those of the last step",
        "Started from": _describe_initial_model(config.init) if config.init else "random weights",
        "Seed": config.seed,
    }
    sections = [
        f"# A moirekit {task.config.kind} model",
        f"The network `{task.config.network}`, with {count_parameters(task.network):,} parameters.",
        "## Training",
        f"{fence}console\n{commands}\n{fence}",
        "\n".join(f"- {name}: {value}" for name, value in properties.items()),
        "## Data",
        task.data,
        task.format_card_notes(),
    ]
    return format_model_card(task.config, sections)


def redact_command(command: str) -> str:
    """Replace every argument that could be a local path with a placeholder.

    Args:
        command: A shell-quoted `moirekit` command line.

    Returns:
        The command line, in which only command names, options, choices, numbers and bundled model names remain.
    """
    words = []
    option = None
    is_command_name = True
    for word in shlex.split(command):
        match = None if option else re.fullmatch(r"(--[a-z-]+)(?:=(.*))?|(-[a-z])(.*)", word, re.DOTALL)
        is_command_name = is_command_name and len(words) < _MAX_COMMAND_DEPTH and word in _COMMAND_NAMES
        if match:
            option, word = match[1] or match[3], match[2] or match[4]
            words.append(option)
            option = None if option in _FLAG_OPTIONS else option
            if not word:
                continue
        is_public_model = option in _MODEL_OPTIONS and word in (*list_bundled_models(), *NETWORK_PRESETS)
        placeholder = {None: "DATA", "-o": "OUTPUT"}.get(option) or str(option).lstrip("-").upper()
        words.append(word if is_command_name or is_public_model or option in _PUBLISHABLE_OPTIONS else placeholder)
        option = None
    return shlex.join(words)


def redact_card(card: str) -> str:
    """Remove the paths that a format version 1 `card` has in its command and data description."""
    if not card.startswith("# A moirekit "):
        return card
    card = re.sub(r"(?s)(?<=\n\$ )moirekit .*?(?=\n\$ |\n```)", lambda match: redact_command(match[0]), card)
    return re.sub(r"\b(from|in) `[^\n]*?`(?=[ ,.])", r"\1 a directory", card)
