"""The parameters of `sample_pattern`, `blend` and `add`. This module does not import torch.

A preset supplies base values. Each other parameter adjusts them, and leaves them unchanged at its default. Hosts store
values by position, so a new parameter or choice must be appended.
"""

from dataclasses import replace
from typing import Any

from ..parameters import SEED_SPEC, STRENGTH_SPEC, ParameterSpec, add_dependency
from .gratings.presets import GRATING_ORDINALS, GRATING_PRESETS, GRATING_SHAPES
from .physical.presets import CAMERA_EFFECT_PRESETS, MOIRE_PRESETS, SCREEN_TYPES, SURROUNDS

PRESET_SPEC = ParameterSpec(
    "preset",
    "Look",
    "classic",
    "The preset to start from. With random, the seed selects one and randomizes it widely, for data sets.",
    choices=(*MOIRE_PRESETS, "random", *CAMERA_EFFECT_PRESETS),
)
DESIGN_SPEC = replace(
    PRESET_SPEC, label="Design", help="The gratings to start from.", choices=(*GRATING_PRESETS, "random")
)
ENGINE_SPEC = ParameterSpec(
    "engine",
    "Pattern from",
    "physical",
    "Physical simulates a screen and a camera. Diffusion is a trained generator; it uses colourfulness and strength.",
    choices=("physical", "diffusion"),
    choice_labels=("A simulated screen", "A trained generator"),
    is_advanced=True,
)
ROUTE_SPEC = ParameterSpec(
    "route",
    "Method",
    "capture",
    "Capture simulates a photo of a screen. Paper is UniDemoiré's method: blend a pattern, then refine the tone.",
    choices=("capture", "paper"),
    choice_labels=("Photograph the image", "Blend a pattern in"),
    is_advanced=True,
)

ANGLE_SPEC = ParameterSpec(
    "angle", "Angle", 0.0, "Rotates the pattern counterclockwise, in degrees.", minimum=-180, maximum=180, step=1
)
_PRESET_CHOICE_LABEL = "Automatic"


def _create_physical_spec(*arguments: Any, **fields: Any) -> ParameterSpec:
    return add_dependency(ParameterSpec(*arguments, **fields), engine=("physical",))


MOIRE_SPECS = (
    _create_physical_spec(
        "screen",
        "Kind of screen",
        "preset",
        "Stripe LCD, PenTile OLED, slot-mask CRT or LED wall.",
        choices=("preset", *SCREEN_TYPES),
        choice_labels=(
            _PRESET_CHOICE_LABEL,
            "Monitor (LCD)",
            "Monitor (LCD, blue first)",
            "Phone (OLED)",
            "Old TV (CRT)",
            "LED wall",
        ),
        is_advanced=True,
    ),
    _create_physical_spec("band_size", "Band size", 1.0, "Multiplies the width of the bands.", minimum=0.25, maximum=4),
    add_dependency(ANGLE_SPEC, engine=("physical", "gratings")),
    _create_physical_spec(
        "tilt", "Crowding", 0.0, "Tilts the camera, which narrows the bands toward the edges.", -1, is_advanced=True
    ),
    _create_physical_spec(
        "curvature", "Curvature", 0.0, "Adds lens distortion, which bends the bands into arcs and rings.", -1
    ),
    _create_physical_spec(
        "focus", "Focus", 0.0, "Above 0 bands are sharp and detailed; below 0, blurred and faint.", -1, is_advanced=True
    ),
    add_dependency(
        ParameterSpec(
            "colourfulness", "Colorfulness", 1.0, "Multiplies the saturation of the bands: 0 is gray.", maximum=2
        ),
        engine=("physical", "diffusion"),
    ),
    _create_physical_spec(
        "grid", "Pixel grid", 1.0, "Multiplies the contrast of the screen's pixels.", maximum=2, is_advanced=True
    ),
    _create_physical_spec(
        "camera",
        "Camera",
        1.0,
        "Multiplies the camera's shading, color cast, tone curve and grain.",
        0,
        2,
        is_advanced=True,
    ),
)

CAMERA_EFFECT_SPECS = tuple(
    add_dependency(spec, route=("capture",))
    for spec in (
        ParameterSpec(
            "perspective", "Perspective", 0.0, "Views the screen more obliquely; below 0, less so.", minimum=-1
        ),
        ParameterSpec(
            "surround",
            "Surround",
            "preset",
            "What is visible around the screen.",
            choices=("preset", *SURROUNDS),
            choice_labels=(_PRESET_CHOICE_LABEL, "Nothing", "A bezel", "A bezel and a room"),
        ),
        *(
            ParameterSpec(name, label, 0.0, f"Adds {effect}; below 0, reduces it.", minimum=-1, is_advanced=True)
            for name, label, effect in (
                ("depth", "Depth blur", "depth-of-field blur"),
                ("glow", "Backlight glow", "the backlight's glow in the blacks, and its tint"),
                ("bloom", "Bloom", "bloom around bright text"),
                ("glare", "Glare", "the glare of a lamp and a window"),
                ("sharpening", "Sharpening", "a phone's sharpening and grain"),
                ("ragged", "Ragged grid", "the irregular gray grid that a phone's processing produces"),
                ("refresh", "Refresh bands", "dark bands, which roll in an animation"),
            )
        ),
    )
)

GRATING_SPECS = tuple(
    add_dependency(spec, engine=("gratings",))
    for spec in (
        *(
            ParameterSpec(
                f"{ordinal}_shape",
                f"{ordinal.capitalize()} grating",
                "preset",
                f"The shape of the {ordinal} grating.",
                choices=("preset", *GRATING_SHAPES, "none") if ordinal == "third" else ("preset", *GRATING_SHAPES),
                choice_labels=(_PRESET_CHOICE_LABEL,),
            )
            for ordinal in GRATING_ORDINALS
        ),
        ParameterSpec("pitch", "Pitch", 1.0, "Multiplies the distance between the lines.", minimum=0.25, maximum=8),
        ParameterSpec("line_weight", "Weight", 1.0, "Multiplies the thickness of the lines.", minimum=0.05, maximum=2),
        ParameterSpec("twist", "Twist", 0.0, "Rotates the gratings relative to each other, in degrees.", -90, 90, 0.1),
        ParameterSpec(
            "offset", "Offset", 0.0, "Separates their centers, as a fraction of the shorter side.", -0.5, 0.5, 0.001
        ),
        ParameterSpec(
            "pitch_step", "Pitch difference", 0.0, "Makes their pitches differ by this fraction.", -0.3, 0.3, 0.001
        ),
        ParameterSpec(
            "centre_x",
            "Center X",
            0.0,
            "Moves the design right, as a fraction of the shorter side.",
            minimum=-1,
            is_advanced=True,
        ),
        ParameterSpec(
            "centre_y",
            "Center Y",
            0.0,
            "Moves the design down, as a fraction of the shorter side.",
            minimum=-1,
            is_advanced=True,
        ),
        *(
            ParameterSpec(
                f"{ordinal}_ink", f"{ordinal.capitalize()} ink", "", "A color name or #rrggbb.", is_advanced=True
            )
            for ordinal in GRATING_ORDINALS
        ),
        ParameterSpec("paper", "Paper", "", "A color name, #rrggbb, or none for transparency.", is_advanced=True),
        ParameterSpec(
            "bend", "Bend by image", 1.0, "How far an image displaces the top grating.", maximum=2, is_advanced=True
        ),
    )
)

COUNT_SPEC = ParameterSpec("count", "Count", 1, "The number of frames.", minimum=1, maximum=100_000, step=1)
DEFAULT_FRAME_RATE = 24.0
FRAME_RATE_SPEC = ParameterSpec(
    "frame_rate", "Frame rate", DEFAULT_FRAME_RATE, "In frames per second.", minimum=0.1, maximum=1000
)
BATCH_SPEC = ParameterSpec(
    "batch",
    "Batch",
    "varied",
    "Varied gives each frame the next seed, still gives all the same moiré, drifting animates it, "
    "and looping makes the animation periodic.",
    choices=("varied", "still", "drifting", "looping"),
)
DRIFT_SPEC = ParameterSpec(
    "drift", "Drift", 1.0, "The speed of an animation; 1 is a steady handheld camera.", maximum=10
)

ADD_SPECS = (
    add_dependency(PRESET_SPEC, engine=("physical",)),
    SEED_SPEC,
    STRENGTH_SPEC,
    *MOIRE_SPECS,
    ROUTE_SPEC,
    ENGINE_SPEC,
)
SCREEN_PATTERN_SPECS = (*ADD_SPECS[:-2], ENGINE_SPEC)
"""The parameters of a pattern that is a photo of a white screen."""
GRATING_PATTERN_SPECS = (DESIGN_SPEC, SEED_SPEC, STRENGTH_SPEC, ANGLE_SPEC, *GRATING_SPECS)
_ANY_PRESET_SPEC = replace(PRESET_SPEC, choices=tuple(dict.fromkeys(PRESET_SPEC.choices + DESIGN_SPEC.choices)))
PATTERN_SPECS = (
    add_dependency(_ANY_PRESET_SPEC, engine=("physical", "gratings")),
    *SCREEN_PATTERN_SPECS[1:-1],
    replace(ENGINE_SPEC, help=f"{ENGINE_SPEC.help} Gratings are line art.", choices=(*ENGINE_SPEC.choices, "gratings")),
)
"""Together with `GRATING_SPECS`, the parameters of all three engines."""

# For front ends that handle batches. A batch of images is often a video, which must not flicker.
PATTERN_BATCH_SPECS = (BATCH_SPEC, DRIFT_SPEC)
ADD_BATCH_SPECS = (replace(BATCH_SPEC, default="still"), DRIFT_SPEC)

BLEND_SPECS = (
    ParameterSpec(
        "mode",
        "Mode",
        "mix",
        "Multiply darkens, grain merge preserves brightness, and mix combines the two as UniDemoiré does.",
        choices=("mix", "multiply", "grain-merge"),
    ),
    ParameterSpec("weight", "Weight", 0.7, "The weight of multiply in the mix; grain merge has the remainder."),
    ParameterSpec("multiply_opacity", "Multiply opacity", 1.0, "The opacity of the multiply layer."),
    ParameterSpec("grain_merge_opacity", "Grain merge opacity", 0.8, "The opacity of the grain merge layer."),
)
