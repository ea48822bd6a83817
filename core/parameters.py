"""Specifications of user parameters, from which the command line, the nodes and the dialogs are generated.

This module does not import torch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from .errors import MoirekitError
from .removal.subjects import DEFAULT_SUBJECT, SUBJECTS, Subject

MAX_PIXELS = 250_000_000


@dataclass(frozen=True)
class ParameterSpec:
    """A number between `minimum` and `maximum`, one of `choices`, a boolean or a string, typed as `default`."""

    name: str
    label: str
    default: bool | int | float | str
    help: str
    minimum: float = 0
    maximum: float = 1
    step: float = 0.01
    choices: tuple[str, ...] = ()
    choice_labels: tuple[str, ...] = ()
    """The labels that a dialog shows for the first `choices`."""
    is_advanced: bool = False
    """A dialog shows it in a collapsed section."""
    dependencies: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    """Other parameters' names, each with the values for which this parameter is active."""

    def validate_value(self, value: Any) -> Any:
        """Return `value` converted to the parameter's type, or raise a MoirekitError that states the valid range."""
        if self.choices:
            is_valid, expected = value in self.choices, "one of " + ", ".join(self.choices)
        elif isinstance(self.default, str):
            is_valid, expected = isinstance(value, str), "text"
        elif isinstance(self.default, bool):
            is_valid, expected = value in (True, False), "true or false"
        elif isinstance(self.default, int):
            is_valid = isinstance(value, Integral) and self.minimum <= int(value) <= self.maximum
            expected = f"a whole number from {self.minimum} to {self.maximum}"
        else:
            is_valid = isinstance(value, Real) and self.minimum <= float(value) <= self.maximum
            expected = f"from {self.minimum:g} to {self.maximum:g}"
        if not is_valid:
            raise MoirekitError(f"{self.name} must be {expected}, not {value!r}")
        value_type: Any = type(self.default)
        return value_type(value)


def add_dependency(spec: ParameterSpec, **dependencies: tuple[str, ...]) -> ParameterSpec:
    """Return a copy of `spec` that is active only while each named parameter has one of the given values."""
    return replace(spec, dependencies=tuple(dependencies.items()))


def resolve_parameters(specs: Sequence[ParameterSpec], values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `values` against `specs` and fill in defaults.

    Returns:
        The value of every parameter in `specs`, by name.

    Raises:
        MoirekitError: If a name is unknown, a value is out of range, or an inactive parameter is not at its default.
    """
    resolved = {spec.name: spec.validate_value(values.get(spec.name, spec.default)) for spec in specs}
    if unknown_names := sorted(values.keys() - resolved.keys()):
        raise MoirekitError(f"there is no control named {unknown_names[0]}; the controls are {', '.join(resolved)}")
    for spec in specs:
        if resolved[spec.name] == spec.default:
            continue
        for name, activating_values in spec.dependencies:
            if name in resolved and resolved[name] not in activating_values:
                raise MoirekitError(
                    f"{spec.name} has no effect while {name} is {resolved[name]}; "
                    f"leave it at {spec.default!r}, or set {name} to {' or '.join(map(str, activating_values))}"
                )
    return resolved


SEED_COUNT = 2**31
"""The number of distinct seeds, limited by GIMP's 32-bit arguments. Larger seeds, such as KSampler's, wrap around."""
SEED_SPEC = ParameterSpec("seed", "Seed", 0, "The same seed gives the same image.", maximum=2**64 - 1, step=1)
STRENGTH_SPEC = ParameterSpec(
    "strength", "Strength", 1.0, "How much of the change to apply: 0 is none, 1 is all.", maximum=2
)


def _create_subject_spec(subjects: Mapping[str, Subject]) -> ParameterSpec:
    descriptions = "; ".join(f"{name} {subject.description}" for name, subject in subjects.items())
    return ParameterSpec(
        "subject",
        "Subject",
        DEFAULT_SUBJECT,
        f"What to restore: {descriptions}.",
        choices=tuple(subjects),
        choice_labels=tuple(subject.label for subject in subjects.values()),
    )


SUBJECT_SPEC = _create_subject_spec(SUBJECTS)
STILL_SUBJECT_SPEC = _create_subject_spec(
    {name: subject for name, subject in SUBJECTS.items() if not subject.requires_video}
)
"""For a front end that processes only single images."""
VIDEO_SPEC = ParameterSpec(
    "video",
    "Video",
    False,
    "The images are consecutive video frames: filter them over time, and remove flicker from screens.",
)

PITCH_SPEC = ParameterSpec(
    "pitch",
    "Halftone pitch",
    0.0,
    "For the subject print: the distance between rows of dots in pixels, which is dpi / lpi. 0 measures it.",
    maximum=100,
    step=0.1,
    is_advanced=True,
    dependencies=(("subject", ("print",)),),
)

REMOVE_SPECS = (
    replace(STRENGTH_SPEC, help="0 changes nothing, 1 restores once, and 2 restores the result again."),
    SUBJECT_SPEC,
)
TONE_SPECS = (STRENGTH_SPEC,)
