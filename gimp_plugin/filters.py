"""Filter definitions, from which both GIMP versions build procedures and dialogs. Does not import torch."""

import hashlib
import json
import re
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from ..core.parameters import PITCH_SPEC, REMOVE_SPECS, SEED_COUNT, STILL_SUBJECT_SPEC, ParameterSpec
from ..core.synthesis.parameters import ADD_SPECS, CAMERA_EFFECT_SPECS, GRATING_PATTERN_SPECS, SCREEN_PATTERN_SPECS
from .host.protocol import PROTOCOL_VERSION

HOST_DIRECTORY = Path(__file__).with_name("host")


class FilterName(StrEnum):
    REMOVE = "remove"
    ADD = "add"
    PATTERN = "pattern"
    GRATINGS = "gratings"


class _FullProcedure(NamedTuple):
    """A second GIMP 2.10 procedure with `parameter_count` parameters. The first has `basic_parameter_count`."""

    basic_parameter_count: int
    parameter_count: int
    suffix: str
    label: str


_MODEL_SPEC = ParameterSpec(
    "model",
    "Model",
    "",
    "A model directory, or owner/repo on the Hugging Face Hub. Leave empty for the subject's default model.",
    is_advanced=True,
)
_NEW_LAYER_SPEC = ParameterSpec("new_layer", "As a new layer", False, "Put the result on a new layer above this one.")
_LAYERS_SPEC = ParameterSpec(
    "layers",
    "As layers",
    False,
    "Keep the layer's pixels, and add the pattern as Multiply and Grain merge layers in a group. "
    "The result is a plain blend, regardless of the method.",
)

# Scripts pass arguments by position, so append new parameters at the end.
FILTER_SPECS = {
    FilterName.REMOVE: (REMOVE_SPECS[0], _MODEL_SPEC, STILL_SUBJECT_SPEC, _NEW_LAYER_SPEC, PITCH_SPEC),
    FilterName.ADD: (
        *ADD_SPECS,
        _LAYERS_SPEC,
        *(
            replace(spec, dependencies=(*spec.dependencies, (_LAYERS_SPEC.name, (False,))))
            for spec in CAMERA_EFFECT_SPECS
        ),
    ),
    FilterName.PATTERN: SCREEN_PATTERN_SPECS,
    FilterName.GRATINGS: GRATING_PATTERN_SPECS,
}
_MENU_ENTRIES = {
    FilterName.REMOVE: ("Enhance", "Remove _Moiré", "Remove the moiré from a photo of a screen, a scan or fabric"),
    FilterName.ADD: ("Artistic", "Add _Moiré", "Make the layer look like a photo of a screen"),
    FilterName.PATTERN: ("Render/Pattern", "M_oiré", "Fill the layer with a moiré pattern"),
    FilterName.GRATINGS: (
        "Render/Pattern",
        "Interfering Gra_tings",
        "Draw sharp gratings that the layer's image displaces",
    ),
}
# GIMP 2.10 has no optional arguments, so these filters register a basic and a full procedure there. Their
# argument lists are fixed by existing scripts, so parameters that were added later keep their defaults.
_GIMP2_FULL_PROCEDURES = {
    FilterName.REMOVE: _FullProcedure(2, 4, "subject", "Remove Moiré by _Subject..."),
    FilterName.ADD: _FullProcedure(
        len(ADD_SPECS) + 1, len(FILTER_SPECS[FilterName.ADD]), "shot", "Add Moiré with the Whole _Shot..."
    ),
}
_ACRONYM_PATTERN = re.compile(r"\b(tv|crt|o?led)\b", re.IGNORECASE)


def describe_filters() -> list[dict[str, Any]]:
    """Return a JSON-serializable description of each filter: its procedure, menu entry and parameters."""
    return [
        {
            "name": name,
            "procedure": f"plug-in-moirekit-{name}",
            "menu": f"<Image>/Filters/{menu}",
            "label": f"{label}...",
            "title": label.replace("_", ""),
            "blurb": blurb,
            # Removal is previewed in a split view at 100% zoom; the other filters show the full layer.
            "shows_comparison": name is FilterName.REMOVE,
            "parameters": [_describe_parameter(spec) for spec in FILTER_SPECS[name]],
        }
        for name, (menu, label, blurb) in _MENU_ENTRIES.items()
    ]


def describe_procedures(gimp_version: str) -> list[dict[str, Any]]:
    """Return the procedures to register in `gimp_version` ("3" or "2.10"), in the format of `describe_filters`."""
    procedures = []
    for description in describe_filters():
        if gimp_version != "3" and description["name"] in _GIMP2_FULL_PROCEDURES:
            basic_parameter_count, parameter_count, suffix, label = _GIMP2_FULL_PROCEDURES[description["name"]]
            procedures.append(description | {"parameters": description["parameters"][:basic_parameter_count]})
            description |= {
                "procedure": f"{description['procedure']}-{suffix}",
                "label": label,
                "parameters": description["parameters"][:parameter_count],
            }
        procedures.append(description)
    return procedures


def compute_compatibility_hash() -> str:
    """Hash the protocol version and the parameters. A plug-in and a worker are compatible if their hashes match."""
    arguments = [[(spec.name, spec.choices) for spec in specs] for specs in FILTER_SPECS.values()]
    return hashlib.sha256(json.dumps([PROTOCOL_VERSION, arguments]).encode()).hexdigest()[:16]


def _describe_parameter(spec: ParameterSpec) -> dict[str, Any]:
    return {
        **asdict(spec),
        "maximum": min(spec.maximum, SEED_COUNT - 1),
        "argument": spec.name.replace("_", "-"),
        "choices": list(spec.choices),
        "choice_labels": [*spec.choice_labels, *map(_format_choice_label, spec.choices[len(spec.choice_labels) :])],
    }


def _format_choice_label(choice: str) -> str:
    return _ACRONYM_PATTERN.sub(lambda match: match[0].upper(), choice.capitalize().replace("-", " "))
