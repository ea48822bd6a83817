"""Tables and plots that compare a generator's samples with held-out patterns."""

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ...core.image_ops.filters import resize_images
from ..tasks.generator.patches import (
    OCTAVE_COUNT,
    compute_banding,
    compute_colorfulness,
    compute_octave_spectra,
    compute_sharpness,
)
from .scores import format_markdown_table

# Sizes are in pixels.
_THUMBNAIL_SIZE = 192
_GAP = 4
_CAPTION_HEIGHT = 28
_PANEL_WIDTH = 480
_PANEL_HEIGHT = 320
_MARGIN = 48
_COLUMN_COUNT = 6
_POWER_TICKS_DB = range(-70, -9, 10)


def format_comparison_tables(samples: Tensor, references: Tensor) -> list[str]:
    """Format patch statistics and octave spectra as two Markdown tables.

    Args:
        samples: Generated patterns, shape (B, 3, S, S) in [0, 1].
        references: Held-out patterns of the same size and range.

    Returns:
        The lines of both tables.
    """
    pattern_sets = samples, references
    metric_rows = [["Median (quartiles)", "Samples", "Held-out patterns"]]
    metrics = {
        "Colorfulness": compute_colorfulness,
        "Sharpness": compute_sharpness,
        "Banding, %": lambda patterns: 100 * compute_banding(patterns),
    }
    for name, compute_metric in metrics.items():
        quartiles = (
            compute_metric(patterns).quantile(torch.tensor([0.5, 0.25, 0.75])).tolist() for patterns in pattern_sets
        )
        metric_rows.append([name, *("{:.1f} ({:.1f}–{:.1f})".format(*values) for values in quartiles)])
    power_rows = [
        ["Power in dB, by period in pixels", *(f"{2 << octave}–{4 << octave}" for octave in range(OCTAVE_COUNT))]
    ]
    sample_spectra, reference_spectra = map(compute_octave_spectra, pattern_sets)
    for component in sample_spectra:
        for name, levels in ("samples", sample_spectra[component]), ("held-out", reference_spectra[component]):
            power_rows.append([f"{component.capitalize()}, {name}", *(f"{level:.1f}" for level in levels)])
    return f"{format_markdown_table(metric_rows)}\n\n{format_markdown_table(power_rows)}".splitlines()


def render_contact_sheet(samples: Tensor, references: Tensor) -> Image.Image:
    """Render up to three rows of samples above one row of references.

    Args:
        samples: Generated patterns, shape (B, 3, S, S) in [0, 1], on the CPU.
        references: Held-out patterns of the same size and range.

    Returns:
        An RGB image.
    """
    groups = {"Samples, from seed 0 on": samples[: 3 * _COLUMN_COUNT], "Held-out patterns": references[:_COLUMN_COUNT]}
    stride, top = _THUMBNAIL_SIZE + _GAP, 0
    row_count = sum(len(group.split(_COLUMN_COUNT)) for group in groups.values())
    sheet = Image.new(
        "RGB", (_COLUMN_COUNT * stride - _GAP, row_count * stride + len(groups) * _CAPTION_HEIGHT), "white"
    )
    for caption, group in groups.items():
        ImageDraw.Draw(sheet).text((_GAP, top + _GAP), caption, "black", ImageFont.load_default(16))
        top += _CAPTION_HEIGHT
        for row in (
            resize_images(group, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE).mul(255).round().to(torch.uint8).split(_COLUMN_COUNT)
        ):
            for column, pixels in enumerate(row):
                sheet.paste(Image.fromarray(pixels.permute(1, 2, 0).numpy()), (column * stride, top))
            top += stride
    return sheet


def render_spectrum_chart(samples: Tensor, references: Tensor) -> Image.Image:
    """Plot the luma and chroma power per octave. Arguments and result are as in `render_contact_sheet`."""
    curves = {
        "samples": ("#c2410c", compute_octave_spectra(samples)),
        "held-out": ("#1d4ed8", compute_octave_spectra(references)),
    }
    chart = Image.new("RGB", (2 * _PANEL_WIDTH, _PANEL_HEIGHT), "white")
    draw, font = ImageDraw.Draw(chart), ImageFont.load_default(13)

    def get_chart_point(panel: int, octave: float, level: float) -> tuple[float, float]:
        height = min(1, max(0, (level - _POWER_TICKS_DB[0]) / (_POWER_TICKS_DB[-1] - _POWER_TICKS_DB[0])))
        x = panel * _PANEL_WIDTH + _MARGIN + octave / OCTAVE_COUNT * (_PANEL_WIDTH - 1.5 * _MARGIN)
        return x, _PANEL_HEIGHT - _MARGIN - height * (_PANEL_HEIGHT - 2 * _MARGIN)

    for panel, component in enumerate(curves["samples"][1]):
        left = panel * _PANEL_WIDTH + _MARGIN
        draw.text((left, 12), f"Power of {component} per octave in dB, by period in pixels", "black", font)
        for level in _POWER_TICKS_DB:
            draw.line([get_chart_point(panel, 0, level), get_chart_point(panel, OCTAVE_COUNT, level)], "#dddddd")
            draw.text(get_chart_point(panel, -0.1, level), str(level), "black", font, anchor="rm")
        for octave in range(OCTAVE_COUNT + 1):
            x, y = get_chart_point(panel, octave, _POWER_TICKS_DB[0])
            draw.text((x, y + 8), str(2 << octave), "black", font, anchor="mt")
        for index, (name, (color, levels)) in enumerate(curves.items()):
            points = [
                get_chart_point(panel, octave + 0.5, level) for octave, level in enumerate(levels[component].tolist())
            ]
            draw.line(points, color, 3, joint="curve")
            draw.text((left + 70 * index, _PANEL_HEIGHT - 20), name, color, font)
    return chart
