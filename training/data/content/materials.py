"""Periodic materials. Each renders a surface as a float32 map, shape (H, W), from 0 (dark color) to 1 (light color)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .random_utils import create_numpy_rng, sample_smooth_noise
from .surfaces import PROFILE_PERIOD_COUNT, SAMPLES_PER_PERIOD, Surface, compute_profile_phases


@dataclass(frozen=True)
class Material:
    """A material's renderer and the ranges of its random parameters."""

    render: Callable[[Surface], np.ndarray]
    period_range: tuple[float, float]  # In pixels.
    aspect_range: tuple[float, float] = (1, 1)
    drape_probability: float = 0  # Of hanging in folds like cloth.
    transparency_probability: float = 0  # Of the dark parts being gaps.


def _render_stripes(surface: Surface) -> np.ndarray:
    return surface.row_axis.render_bars(surface.rng.uniform(0.12, 0.88))


def _render_blinds(surface: Surface) -> np.ndarray:
    """Slats, siding and roller doors: each slat is shaded across its width, and has a dark gap."""
    phase, rng = compute_profile_phases() % 1, surface.rng
    slats = surface.row_axis.render_profile((1 - rng.uniform(0, 0.7) * phase) * (phase < rng.uniform(0.6, 0.92)))
    return slats * (1 - rng.uniform(0, 0.6) * surface.column_axis.render_bars(0.2, stride=PROFILE_PERIOD_COUNT))


def _render_ribs(surface: Surface) -> np.ndarray:
    """Corduroy, pleats and corrugated sheet, whose ribs are not quite alike."""
    heights = 1 - surface.rng.uniform(0, 0.4) * create_numpy_rng(surface.rng).random(PROFILE_PERIOD_COUNT).repeat(
        SAMPLES_PER_PERIOD
    )
    return surface.row_axis.render_profile(np.abs(np.sin(np.pi * compute_profile_phases())) * heights)


def _render_mesh(surface: Surface) -> np.ndarray:
    wire = surface.rng.uniform(0.08, 0.35)
    return 1 - (1 - surface.row_axis.render_bars(wire)) * (1 - surface.column_axis.render_bars(wire))


def _render_dots(surface: Surface) -> np.ndarray:
    """Perforated sheet and polka dots."""
    bump = np.sin(np.pi * compute_profile_phases()) ** surface.rng.choice([2, 4])
    dots = (1.5 * surface.row_axis.render_profile(bump)) * surface.column_axis.render_profile(bump)
    return dots if surface.rng.random() < 0.5 else 1 - dots


def _render_bricks(surface: Surface) -> np.ndarray:
    height, rng = surface.rng.uniform(0.72, 0.9), surface.rng
    length = 1 - (1 - height) / 2.5
    faces = surface.row_axis.render_bars(height, stride=2) * surface.column_axis.render_bars(length)
    faces += surface.row_axis.render_bars(height, stride=2, shift=1) * surface.column_axis.render_bars(
        length, shift=0.5
    )
    faces *= 1 - rng.uniform(0.1, 0.5) * surface.sample_cell_values(np.floor(surface.row_axis.phase) % 2 / 2)
    return faces if rng.random() < 0.5 else 1 - faces


def _render_tiles(surface: Surface) -> np.ndarray:
    rng, face = surface.rng, surface.rng.uniform(0.78, 0.94)
    return (
        surface.row_axis.render_bars(face)
        * surface.column_axis.render_bars(face)
        * (1 - rng.uniform(0, 0.5) * surface.sample_cell_values())
    )


def _render_windows(surface: Surface) -> np.ndarray:
    rng = surface.rng
    panes = surface.row_axis.render_bars(rng.uniform(0.4, 0.8)) * surface.column_axis.render_bars(rng.uniform(0.4, 0.9))
    panes *= 1 - rng.uniform(0.1, 0.9) * surface.sample_cell_values() ** 2
    return 1 - panes if rng.random() < 0.75 else panes


def _render_weave(surface: Surface) -> np.ndarray:
    """Plain weave: threads of uneven thickness that pass over and under each other."""
    numpy_rng, thread, over = (
        create_numpy_rng(surface.rng),
        np.abs(np.sin(np.pi * compute_profile_phases())),
        np.sin(np.pi * compute_profile_phases()),
    )
    axes = surface.row_axis, surface.column_axis
    weft, warp = (
        create_axis.render_profile(thread * numpy_rng.uniform(0.7, 1, PROFILE_PERIOD_COUNT).repeat(SAMPLES_PER_PERIOD))
        for create_axis in axes
    )
    on_top = 0.5 + 0.5 * surface.row_axis.render_profile(over) * surface.column_axis.render_profile(over)
    return weft * on_top + warp * (1 - on_top) * surface.rng.uniform(0.4, 1.2)


def _render_knit(surface: Surface) -> np.ndarray:
    """Knitting and herringbone: columns of chevrons."""
    zigzag = np.abs(surface.column_axis.phase % 1 - 0.5) * surface.rng.uniform(1.5, 3)
    loop = np.abs(np.sin(np.pi * compute_profile_phases()))
    return surface.create_axis(surface.row_axis.phase + zigzag).render_profile(
        loop
    ) * surface.column_axis.render_profile(0.3 + 0.7 * loop)


def _render_plaid(surface: Surface) -> np.ndarray:
    """Gingham and tartan: the same sett of bands both ways."""
    bands = surface.rng.choice([2, 4, 8])
    sett = np.resize(
        create_numpy_rng(surface.rng).permutation(np.linspace(0, 1, bands)), PROFILE_PERIOD_COUNT * 2
    ).repeat(SAMPLES_PER_PERIOD // 2)
    return (surface.row_axis.render_profile(sett) + surface.column_axis.render_profile(sett)) / 2


def _render_ripples(surface: Surface) -> np.ndarray:
    """Sand, water and wood grain: crests that wander and fade."""
    rng = surface.rng
    wander, fade = (sample_smooth_noise(rng, surface.size, (rng.randint(6, 24), rng.randint(6, 24))) for _ in range(2))
    crests = surface.create_axis(surface.row_axis.phase + rng.uniform(0.2, 0.6) * wander).render_profile(
        (compute_profile_phases() % 1) ** 2
    )
    return 0.3 + (crests - 0.3) * (0.9 + 0.25 * fade)


MATERIALS = {
    "stripes": Material(_render_stripes, (2.5, 60), drape_probability=0.7),
    "blinds": Material(_render_blinds, (3, 50), (0.5, 2)),
    "fence": Material(_render_stripes, (3, 50), transparency_probability=1),
    "corduroy": Material(_render_ribs, (2.5, 30), drape_probability=0.6),
    "mesh": Material(_render_mesh, (3.5, 40), drape_probability=0.3, transparency_probability=0.5),
    "dots": Material(_render_dots, (3.5, 30), drape_probability=0.4),
    "bricks": Material(_render_bricks, (3.5, 40), (2, 3.5)),
    "tiles": Material(_render_tiles, (4, 60), (1, 1.5)),
    "windows": Material(_render_windows, (4, 50), (0.6, 1.6)),
    "weave": Material(_render_weave, (2.5, 16), drape_probability=0.8),
    "knit": Material(_render_knit, (3, 20), (1.2, 2.5), drape_probability=0.9),
    "plaid": Material(_render_plaid, (3, 40), drape_probability=0.9),
    "ripples": Material(_render_ripples, (5, 50), drape_probability=0.3),
}
