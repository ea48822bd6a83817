"""Options that all `moirekit train` commands share."""

import inspect
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ....core.parameters import SEED_COUNT, SEED_SPEC
from ....training.config import BUDGET_FIELDS, OptimizerName, Precision, TrainingConfig
from ...options import Command, DeviceOption, OptionGroup, expand_option_groups


def create_option(description: str, *names: str, **option_arguments: Any) -> Any:
    """Return a `typer.Option` that does not display its default, which is the preset's value."""
    return typer.Option(*names, description=description, show_default=False, **option_arguments)


ValidationOption = Annotated[
    Path | None,
    create_option("Real validation pairs, scored at each checkpoint.", exists=True, file_okay=False),
]
VggWeightsOption = Annotated[
    Path | None,
    create_option("VGG16 as a safetensors file, instead of the download.", exists=True, dir_okay=False),
]


@dataclass(frozen=True)
class TrainingOptions:
    """Each field except `output` overrides the `TrainingConfig` field of the same name."""

    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            file_okay=False,
            description="The run directory. The model is exported to its `model`; an existing run resumes.",
        ),
    ]
    minutes: Annotated[
        float | None, create_option("Budget: minutes of training. Any budget replaces the preset's.", ge=0.001)
    ] = None
    images: Annotated[int | None, create_option("Budget: training images, over all processes.", ge=1)] = None
    epochs: Annotated[int | None, create_option("Budget: passes over the data.", ge=1)] = None
    init: Annotated[str | None, create_option("Start from this model: a name, a directory or owner/repo.")] = None
    batch: Annotated[int | None, create_option("Images per step in each process.", ge=1)] = None
    optimiser: Annotated[OptimizerName | None, create_option("`muon`: Muon for convolutions, AdamW elsewhere.")] = None
    learning_rate: Annotated[float | None, create_option("The peak learning rate.", ge=0)] = None
    weight_decay: Annotated[float | None, create_option("Decoupled weight decay.", ge=0)] = None
    ema: Annotated[float | None, create_option("EMA decay of the weights; 0 disables it.", ge=0, le=1)] = None
    seed: Annotated[
        int | None, create_option("Seeds the weights and the data.", ge=SEED_SPEC.minimum, le=SEED_COUNT - 1)
    ] = None
    device: DeviceOption = None
    precision: Annotated[Precision | None, create_option("By default, the fastest that the device has.")] = None
    compile: Annotated[bool | None, create_option("Compile the network: a slow start, then faster.", "--compile")] = (
        None
    )
    cuda_graph: Annotated[bool | None, create_option("Replay each step as one CUDA graph.", "--cuda-graph")] = None
    checkpoint_seconds: Annotated[float | None, create_option("Seconds between checkpoints (120).", ge=0)] = None
    half_weights: Annotated[bool | None, create_option("Write the model in float16.", "--half-weights")] = None

    def apply(self, preset: TrainingConfig) -> TrainingConfig:
        """Return `preset` with the given options applied. Any given budget replaces all of the preset's budgets."""
        overrides = {name: value for name, value in asdict(self).items() if value is not None and name != "output"}
        if overrides.keys() & BUDGET_FIELDS:
            overrides = dict.fromkeys(BUDGET_FIELDS) | overrides
        return replace(preset, **overrides)


def add_training_options(command: Command) -> Command:
    """Expand each dataclass parameter of a Typer command, such as `TrainingOptions`, into one option per field."""

    def create_group(options_class: Any) -> OptionGroup:
        return list(inspect.signature(options_class).parameters.values()), lambda values: options_class(**values)

    parameters = inspect.signature(command).parameters.values()
    return expand_option_groups(
        command,
        {
            parameter.name: create_group(parameter.annotation)
            for parameter in parameters
            if is_dataclass(parameter.annotation)
        },
    )
