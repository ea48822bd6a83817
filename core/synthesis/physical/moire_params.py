"""Resolving a preset, a seed and the user's parameters to the `MoireParams` of one frame."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from random import Random
from typing import Any

from .presets import CAMERA_EFFECT_PRESETS, MOIRE_PRESETS, SCREEN_TYPES, CameraEffects, MoireParams

_MAX_EFFECT_AMOUNT = 1.5


def resolve_moire_params(settings: Mapping[str, Any], seed: int) -> MoireParams:
    """Apply the user's parameters to a preset.

    Args:
        settings: Resolved parameters.
        seed: Jitters the preset's geometry. For the preset `random`, it determines all values.

    Returns:
        The parameters of one frame.
    """
    rng = Random(seed)
    if settings["preset"] == "random":
        base = _sample_moire_params(rng)
    else:
        base = (MOIRE_PRESETS | CAMERA_EFFECT_PRESETS)[settings["preset"]]
    focus = settings["focus"]
    center_x, center_y = base.resonance_center
    return replace(
        base,
        screen=base.screen if settings["screen"] == "preset" else settings["screen"],
        blur=base.blur * 2**-focus,
        cycles=base.cycles * rng.uniform(0.85, 1.15) / settings["band_size"],
        resonance_center=(center_x + rng.uniform(-0.2, 0.2), center_y + rng.uniform(-0.15, 0.15)),
        tilt=base.tilt + 0.05 * settings["tilt"],
        tilt_direction=base.tilt_direction + rng.uniform(-25, 25),
        distortion=base.distortion + 0.04 * settings["curvature"],
        angle=base.angle + rng.uniform(-6, 6) + settings["angle"],
        contrast=base.contrast * 2 ** (0.6 * focus - 0.3 * focus**2),
        saturation=base.saturation * settings["colourfulness"],
        cutoff_frequency=base.cutoff_frequency * 2**focus / settings["band_size"],
        defocus=base.defocus * 2**-focus,
        grid_contrast=base.grid_contrast * settings["grid"] * (1 + focus) * (1 - focus / 4),
        camera_strength=base.camera_strength * settings["camera"],
        camera_effects=_adjust_camera_effects(base.camera_effects, settings),
    )


def _adjust_camera_effects(effects: CameraEffects, settings: Mapping[str, Any]) -> CameraEffects:
    offsets = {field.name: settings[field.name] for field in fields(effects) if field.name in settings}
    if not offsets:  # Patterns have no camera effects.
        return CameraEffects()
    surround = offsets.pop("surround")
    amounts = {
        name: min(max(getattr(effects, name) + offset, 0), _MAX_EFFECT_AMOUNT) for name, offset in offsets.items()
    }
    amounts["ragged"] *= settings["grid"]
    return replace(effects, surround=effects.surround if surround == "preset" else surround, **amounts)


def _sample_moire_params(rng: Random) -> MoireParams:
    def sample_factor(max_factor: float) -> float:
        """Sample log-uniformly from [1 / max_factor, max_factor]."""
        return max_factor ** rng.uniform(-1, 1)

    def sample_choice[T](*options: T) -> T:
        # Only `Random.random` is guaranteed to be stable across Python versions; `Random.choice` is not.
        return options[int(rng.random() * len(options))]

    base = sample_choice(*MOIRE_PRESETS.values())
    frequency_scale = sample_factor(2)
    detune = 0.04 * rng.random() ** 2
    detune_angle = rng.uniform(0, math.tau)
    return replace(
        base,
        screen=sample_choice(base.screen, base.screen, base.screen, sample_choice(*SCREEN_TYPES)),
        pitch=sample_choice(base.pitch, sample_choice(1, 2, 2, 2, 4, 6)),
        edge_adaptivity=rng.random(),
        luma_leakage=rng.uniform(-0.8, 1),
        harmonic_equalization=0.8 * rng.random(),
        blur=base.blur * sample_factor(1.4),
        cycles=base.cycles * frequency_scale,
        resonance_center=(rng.uniform(-0.6, 0.6), rng.uniform(-0.4, 0.4)),
        detune=(base.detune[0] + detune * math.cos(detune_angle), base.detune[1] + detune * math.sin(detune_angle)),
        tilt=base.tilt * sample_factor(2),
        tilt_direction=rng.uniform(0, 360),
        distortion=base.distortion * sample_factor(2) * sample_choice(1, 1, -1),
        waviness=base.waviness * sample_factor(2),
        angle=rng.uniform(-20, 20) + sample_choice(0, 0, 90),
        contrast=base.contrast * sample_factor(1.4),
        saturation=base.saturation * rng.uniform(0.6, 1.3),
        cutoff_frequency=base.cutoff_frequency * frequency_scale * sample_factor(1.5),
        defocus=base.defocus * sample_factor(2),
        grid_frequency=base.grid_frequency * sample_factor(1.5),
        grid_contrast=base.grid_contrast * sample_factor(1.6),
        camera_strength=base.camera_strength * sample_factor(1.5),
    )
