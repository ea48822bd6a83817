"""Rendering random words in a collection's fonts."""

from collections.abc import Sequence
from io import BytesIO
from random import Random

from PIL import Image, ImageDraw, ImageFont

from .random_utils import Color

Fonts = dict[str, list[bytes]]

PROSE_WORDS = (
    "the of and to in is that for with as on by at from this which are was we our it not be have new more can will "
    "about people water light morning report market garden window river quickly between number system picture value "
    "change follow simple question winter project kitchen journey example figure develop public always behind yellow "
    "The When Every London Monday July Table Quarter Home Search Settings Open View Help 2019 48 365 70"
)
CODE_WORDS = (
    "def return if else for in import self None int const void while = == += -> { } ( ) [] : ; # // x i 0 1 255 0.5 "
    "data[i] print(name) len(items) 'utf-8' get_value() np.zeros /usr/bin 0x7fe3 true Error: result, size_t &buf"
)
CHINESE_CHARACTERS = "".join(map(chr, range(0x4E00, 0x9FA5, 97)))


class TextRenderer:
    """One font at one size. Each word's mask is cached, because rasterization dominates the cost of a page."""

    def __init__(self, rng: Random, fonts: Fonts, size: int, role: str = "text") -> None:
        self.rng, self.size = rng, size
        self.words: Sequence[str] = CODE_WORDS.split() if role == "code" else PROSE_WORDS.split()
        self.space_width = max(2, size // 3)
        if role in fonts:
            self.font = ImageFont.truetype(BytesIO(rng.choice(fonts[role])), size, layout_engine=ImageFont.Layout.BASIC)
            if role == "chinese":
                self.words, self.space_width = rng.sample(CHINESE_CHARACTERS, 80), 0
        else:
            self.font = ImageFont.load_default(size)
        self._word_masks: dict[str, Image.Image] = {}

    def draw_line(self, image: Image.Image, position: tuple[int, int], width: float, colors: Sequence[Color]) -> str:
        """Draw as many random words as fit on one line.

        Args:
            image: The image to draw on.
            position: The (x, y) of the line's top left corner.
            width: The line's maximum width in pixels.
            colors: Each word gets a random one of these.

        Returns:
            The text that was drawn.
        """
        written, advance = [], 0
        while True:
            word = self.rng.choice(self.words)
            mask = self._get_word_mask(word)
            if advance + mask.width > width:
                return " ".join(written)
            image.paste(self.rng.choice(colors), (position[0] + advance, position[1]), mask)
            written.append(word)
            advance += mask.width + self.space_width

    def _get_word_mask(self, word: str) -> Image.Image:
        if word not in self._word_masks:
            self._word_masks[word] = Image.new("L", (int(self.font.getlength(word)) + 1, self.size * 3 // 2))
            ImageDraw.Draw(self._word_masks[word]).text((0, 0), word, 255, self.font)
        return self._word_masks[word]


def render_page(size: tuple[int, int], *, font_size: int, seed: int) -> tuple[Image.Image, str]:
    """Render random words in Pillow's default font on white, for measuring legibility.

    Args:
        size: The page's (width, height).
        font_size: The font size in pixels.
        seed: The random seed.

    Returns:
        The RGB page and its text.
    """
    page = Image.new("RGB", size, "white")
    renderer, margin = TextRenderer(Random(seed), {}, font_size), 2 * font_size
    tops = range(margin, size[1] - margin - font_size, font_size * 3 // 2)
    return page, "\n".join(renderer.draw_line(page, (margin, top), size[0] - 2 * margin, [(0, 0, 0)]) for top in tops)
