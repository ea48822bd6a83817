"""Rendered screen content: documents, code, tables, charts, slides, posters and desktops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from .photos import resize_to_cover
from .random_utils import Color, create_numpy_rng, sample_color, sample_log_uniform
from .text import Fonts, TextRenderer

Size = tuple[int, int]


@dataclass(frozen=True)
class Theme:
    """The colors, fonts and images that the panels of one screen share."""

    rng: Random
    photos: Sequence[Image.Image]
    fonts: Fonts
    background_color: Color
    text_color: Color
    accents: list[Color]
    body_renderer: TextRenderer

    def create_blank_image(self, size: Size) -> Image.Image:
        """Create an image of `size` (width, height) in the background color."""
        return Image.new("RGB", size, self.background_color)

    def mix_colors(self, strength: float) -> Color:
        """Interpolate from the background color (`strength` 0) to the text color (1)."""
        red, green, blue = (
            round(a + strength * (b - a)) for a, b in zip(self.background_color, self.text_color, strict=True)
        )
        return red, green, blue

    def create_headline_renderer(self, max_size: int) -> TextRenderer:
        """Create a text renderer with a font size from 18 to `max_size` pixels."""
        return TextRenderer(
            self.rng, self.fonts, round(sample_log_uniform(self.rng, 18, max_size)), _sample_font_role(self.rng)
        )


def render_screen(rng: Random, size: int, photos: Sequence[Image.Image], fonts: Fonts) -> Image.Image:
    """Render a square of screen content: one panel, a grid of panels, or windows on a desktop.

    Args:
        rng: The source of random values.
        size: The output's height and width in pixels.
        photos: The RGB source images.
        fonts: Font files by role. Pillow's default font replaces a missing role.

    Returns:
        An RGB image of `size`×`size` pixels.
    """
    light, dark = sample_color(rng, (0, 0.08), (0.9, 1.1)), sample_color(rng, (0, 0.4), (0.03, 0.22))
    (background_color,) = rng.choices([(255, 255, 255), light, dark, sample_color(rng)], [3, 2, 3, 2])
    body_renderer = TextRenderer(rng, fonts, round(sample_log_uniform(rng, 9, 30)), _sample_font_role(rng))
    theme = Theme(
        rng,
        photos,
        fonts,
        background_color,
        _sample_text_color(rng, background_color),
        [sample_color(rng) for _ in range(4)],
        body_renderer,
    )
    (layout,) = rng.choices([_render_panel, _render_split_layout, _render_desktop], [4, 4, 2])
    return layout(theme, (size, size))


def _sample_font_role(rng: Random) -> str:
    return "chinese" if rng.random() < 0.2 else "text"


def _sample_text_color(rng: Random, background_color: Color) -> Color:
    shade = rng.choice([0, 0, 30, 70])
    level = (
        shade
        if 0.3 * background_color[0] + 0.6 * background_color[1] + 0.1 * background_color[2] > 140
        else 255 - shade
    )
    return level, level, level


def _render_panel(theme: Theme, size: Size) -> Image.Image:
    (render,) = theme.rng.choices(list(_PANEL_WEIGHTS), list(_PANEL_WEIGHTS.values()))
    return render(theme, size)


def _render_split_layout(theme: Theme, size: Size) -> Image.Image:
    rng, axis = theme.rng, int(size[1] > size[0])
    if size[axis] < rng.uniform(200, 700):
        return _render_panel(theme, size)
    image, gap = theme.create_blank_image(size), rng.choice([0, 2, 12, 24])
    split_offset = round(size[axis] * rng.uniform(0.25, 0.7))
    for start, length in ((0, split_offset), (split_offset + gap, size[axis] - split_offset - gap)):
        part = _render_split_layout(theme, (size[0], length) if axis else (length, size[1]))
        image.paste(part, (0, start) if axis else (start, 0))
    return image


def _render_desktop(theme: Theme, size: Size) -> Image.Image:
    rng, title_bar_height = theme.rng, theme.body_renderer.size * 2
    image = rng.choice([_render_photo, _render_gradient])(theme, size)
    for _ in range(rng.randint(1, 3)):
        width, height = (round(length * rng.uniform(0.4, 0.9)) for length in size)
        left, top = rng.randint(0, size[0] - width), rng.randint(0, size[1] - height)
        frame = rng.choice([theme.mix_colors(0.15), *theme.accents])
        ImageDraw.Draw(image).rounded_rectangle(
            (left - 1, top - title_bar_height, left + width, top + height), 5, frame
        )
        theme.body_renderer.draw_line(
            image,
            (left + title_bar_height // 2, top - title_bar_height * 4 // 5),
            width / 3,
            [_sample_text_color(rng, frame)],
        )
        image.paste(_render_panel(theme, (width, height)), (left, top))
    return image


def _render_document(theme: Theme, size: Size) -> Image.Image:
    rng, renderer, image = theme.rng, theme.body_renderer, theme.create_blank_image(size)
    margin, top, leading = round(size[0] * rng.uniform(0.01, 0.12)), rng.randint(0, 30), rng.uniform(1.15, 1.9)
    width, heading = size[0] - 2 * margin, theme.create_headline_renderer(48)
    while top < size[1]:
        if rng.random() < 0.3:
            heading.draw_line(
                image, (margin, top), width * rng.uniform(0.4, 1), [rng.choice([theme.text_color, *theme.accents])]
            )
            top += heading.size * 3 // 2
        text_colors = [rng.choice([theme.text_color, theme.text_color, theme.mix_colors(0.55)])] * 30 + theme.accents[
            :1
        ]
        for width_fraction in [1] * rng.randint(1, 8) + [rng.random()]:
            renderer.draw_line(image, (margin, top), width * width_fraction, text_colors)
            top += round(renderer.size * leading)
        top += renderer.size * rng.choice([0, 1, 1, 5])
    return image


def _render_code(theme: Theme, size: Size) -> Image.Image:
    rng, image = theme.rng, theme.create_blank_image(size)
    renderer, indent = TextRenderer(rng, theme.fonts, min(theme.body_renderer.size, 22), "code"), 0
    step = round(renderer.size * rng.uniform(1.15, 1.6))
    for top in range(2, size[1], step):
        indent = max(0, min(4, indent + rng.choice([-1, 0, 0, 1])))
        if rng.random() < 0.05:
            image.paste(theme.mix_colors(0.12), (0, top, size[0], top + step))
        left = renderer.size * (1 + 2 * indent)
        renderer.draw_line(image, (left, top), (size[0] - left) * rng.random(), [theme.text_color] * 3 + theme.accents)
    return image


def _render_table(theme: Theme, size: Size) -> Image.Image:
    """Render a spreadsheet or a list, whose periodic rules and banded rows a remover must preserve."""
    rng, renderer, image = theme.rng, theme.body_renderer, theme.create_blank_image(size)
    draw, rule = ImageDraw.Draw(image), theme.mix_colors(rng.uniform(0.1, 0.8))
    row_height, column_width = round(renderer.size * rng.uniform(1.5, 2.6)), renderer.size * rng.randint(4, 14)
    band, fill_probability, ruled = (
        theme.mix_colors(rng.choice([0, 0.05, 0.12])),
        rng.uniform(0.2, 1.2),
        rng.random() < 0.7,
    )
    for row_index, top in enumerate(range(0, size[1], row_height)):
        for left in range(0, size[0], column_width):
            fill = (
                rng.choice(theme.accents) if rng.random() < 0.04 else band if row_index % 2 else theme.background_color
            )
            draw.rectangle((left, top, left + column_width, top + row_height), fill, rule if ruled else None)
            if rng.random() < fill_probability:
                renderer.draw_line(
                    image, (left + 4, top + (row_height - renderer.size) // 3), column_width - 8, [theme.text_color]
                )
    return image


def _render_chart(theme: Theme, size: Size) -> Image.Image:
    rng, (width, height) = theme.rng, (2 * length for length in size)
    image = theme.create_blank_image((width, height))  # Supersample, because Pillow draws shapes without antialiasing.
    draw, chart_type = ImageDraw.Draw(image), rng.choice(["bars", "lines", "pie"])
    for top in range(0, height, 2 * rng.randint(15, 80)):
        draw.rectangle((0, top, width, top + 1), theme.mix_colors(0.2))
    step = 2 * round(sample_log_uniform(rng, 4, 70))
    for series_index, accent in enumerate(theme.accents):
        walk = create_numpy_rng(rng).standard_normal(width // step + 2).cumsum()
        points = [(index * step, height * (0.5 + 0.4 * level / np.abs(walk).max())) for index, level in enumerate(walk)]
        if chart_type == "lines":
            draw.line(points, accent, rng.randint(2, 7))
        elif chart_type == "bars":
            for left, top in points:
                draw.rectangle((left, top + (height - top) * series_index / 4, left + step * 0.7, height), accent)
        else:
            radius, end = min(width, height) * 0.42, 360 - 90 * series_index - rng.uniform(0, 60) * (series_index > 0)
            draw.pieslice(
                (width / 2 - radius, height / 2 - radius, width / 2 + radius, height / 2 + radius), 0, end, accent
            )
    image = image.reduce(2)
    theme.body_renderer.draw_line(image, (8, 4), size[0] * 0.6, [theme.text_color])
    return image


def _render_icon_grid(theme: Theme, size: Size) -> Image.Image:
    """Render a launcher or a gallery: a grid of icons or thumbnails with captions."""
    rng, renderer, image = theme.rng, theme.body_renderer, theme.create_blank_image(size)
    cell, draw, thumbnails = round(sample_log_uniform(rng, 48, 220)), ImageDraw.Draw(image), rng.random() < 0.5
    icon = round(cell * rng.uniform(0.5, 0.85))
    images = [resize_to_cover(rng, (icon, icon), theme.photos) for _ in range(6 if thumbnails else 0)]
    for top in range(6, size[1], cell + renderer.size):
        for left in range(6, size[0], cell):
            if thumbnails:
                image.paste(rng.choice(images), (left, top))
            else:
                draw.rounded_rectangle((left, top, left + icon, top + icon), icon // 5, sample_color(rng))
                draw.regular_polygon(
                    (left + icon / 2, top + icon / 2, icon / 3), rng.randint(3, 9), 0, theme.background_color
                )
            renderer.draw_line(image, (left, top + icon + 2), cell - 4, [theme.text_color])
    return image


def _render_slide(theme: Theme, size: Size) -> Image.Image:
    """Render a slide, poster or title card: large text and shapes on a flat color, a gradient or a photograph."""
    rng = theme.rng
    (background,) = rng.choices([_render_flat_color, _render_gradient, _render_photo], [2, 2, 1])
    image = background(theme, size)
    for _ in range(rng.randint(0, 4)):
        radius = round(max(size) * rng.uniform(0.05, 0.4)) + 1
        shape = Image.new("L", (4 * radius, 4 * radius))
        ImageDraw.Draw(shape).regular_polygon((2 * radius,) * 3, rng.choice([3, 4, 6, 90]), rng.randrange(90), 255)
        corner = rng.randrange(size[0]) - radius, rng.randrange(size[1]) - radius
        image.paste(rng.choice(theme.accents), corner, shape.reduce(2))
    top = round(size[1] * rng.uniform(0.03, 0.4))
    for renderer in (theme.create_headline_renderer(130), theme.create_headline_renderer(36)):
        left, text_color = (
            round(size[0] * rng.uniform(0.03, 0.3)),
            rng.choice([(255, 255, 255), (0, 0, 0), sample_color(rng)]),
        )
        for _ in range(rng.randint(1, 3)):
            renderer.draw_line(image, (left, top), size[0] - left, [text_color])
            top += renderer.size * 3 // 2
    return image


def _render_flat_color(theme: Theme, size: Size) -> Image.Image:
    return Image.new("RGB", size, theme.rng.choice([theme.background_color, *theme.accents]))


def _render_gradient(theme: Theme, size: Size) -> Image.Image:
    stops = theme.rng.sample([theme.background_color, *theme.accents], 2)
    corners = np.array([stops[0], theme.rng.choice(stops), theme.rng.choice(stops), stops[1]], np.uint8)
    return Image.fromarray(corners.reshape(2, 2, 3)).resize(size, Image.Resampling.BILINEAR, (0.5, 0.5, 1.5, 1.5))


def _render_photo(theme: Theme, size: Size) -> Image.Image:
    return resize_to_cover(theme.rng, size, theme.photos)


_PANEL_WEIGHTS: dict[Callable[[Theme, Size], Image.Image], int] = {
    _render_document: 6,
    _render_code: 3,
    _render_table: 2,
    _render_chart: 2,
    _render_icon_grid: 2,
    _render_slide: 6,
    _render_photo: 2,
    _render_flat_color: 1,
}
