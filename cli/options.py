"""Options that several commands share, and the generation of options from `ParameterSpec`s."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.io.videos.formats import CODEC_CHOICES
from ..core.parameters import ParameterSpec, resolve_parameters

_MAX_DISPLAYED_BOUND = 2**31

InputsArgument = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", description="Images, PDFs, videos or directories.", readable=False)
]
# A str, because Path would drop the trailing slash that marks a directory.
OutputOption = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="FILE|DIR", description="Where to write. By default, next to each input."),
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        description="jpg, png, tif, webp or avif; for videos mp4, mov, mkv, webm, webp or gif. "
        "By default, each input's.",
    ),
]
CodecOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        description=f"The video codec: {', '.join(CODEC_CHOICES)}. Defaults to the one that preserves the input best.",
    ),
]
MaskOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", description="An image or video, white where the effect applies, resized to fit."),
]
FpsOption = Annotated[
    str | None,
    typer.Option("--fps", metavar="N", description="A generated clip's frame rate, such as 29.97. By default, 24."),
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", description="Replace existing files.")]
RecursiveOption = Annotated[bool, typer.Option("--recursive", "-r", description="Include subdirectories.")]
DeviceOption = Annotated[
    str | None,
    typer.Option(metavar="cpu|cuda[:N]|mps|xpu", description="The compute device. By default, the fastest."),
]


def create_model_option(description: str) -> Any:
    """Return an option that names a model, with `description` as the first sentence of its help."""
    return typer.Option(metavar="NAME|DIR|owner/repo[@rev]", description=f"{description} By default, the bundled one.")


Command = Callable[..., None]
OptionGroup = tuple[Sequence[inspect.Parameter], Callable[[dict[str, Any]], Any]]
"""Signature parameters, and the function that combines their values into one argument."""


def expand_option_groups(command: Command, groups: Mapping[str, OptionGroup]) -> Command:
    """Replace parameters of a Typer command with groups of options.

    Args:
        command: The command function.
        groups: The group that replaces each named parameter.

    Returns:
        A command that takes the groups' options and passes their combined values to `command`.
    """

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, (options, build) in groups.items():
            arguments[name] = build({option.name: arguments.pop(option.name) for option in options})
        command(**arguments)

    declared = inspect.signature(command).parameters.values()
    expanded = (
        option
        for parameter in declared
        for option in (groups[parameter.name][0] if parameter.name in groups else [parameter])
    )
    parameters = [option.replace(kind=option.KEYWORD_ONLY) for option in expanded]
    setattr(run_command, "__signature__", inspect.Signature(parameters))  # noqa: B010
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def add_parameter_options(*specs: ParameterSpec) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `controls` parameter with one option per spec.

    The command receives a dict of the validated values.
    """
    group = [_create_signature_parameter(spec) for spec in specs], functools.partial(resolve_parameters, specs)
    return lambda command: expand_option_groups(command, {"controls": group})


def format_choices(spec: ParameterSpec) -> str:
    """Return the help text of `spec`, followed by its choices."""
    return f"{spec.help} One of: {', '.join(spec.choices)}."


def _create_signature_parameter(spec: ParameterSpec) -> inspect.Parameter:
    if spec.choices:
        option = typer.Option(metavar="NAME", description=format_choices(spec))
    elif isinstance(spec.default, str):
        option = typer.Option(metavar="TEXT", description=spec.help, show_default=False)
    else:
        option = typer.Option(
            metavar="N" if spec.maximum > _MAX_DISPLAYED_BOUND else f"{spec.minimum}..{spec.maximum}",
            description=spec.help,
        )
    annotation = Annotated[type(spec.default), option]  # pyright: ignore[reportInvalidTypeForm]
    return inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=spec.default, annotation=annotation)
