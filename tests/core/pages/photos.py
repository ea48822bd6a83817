"""Synthetic slides, and photos of them by a pinhole camera, made with Pillow alone."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy.spatial.transform import Rotation

PHOTO_SIZE = (640, 480)
MARKER_COLOR = (230, 0, 0)
WORDS = ["signal", "filter", "linear", "pixel", "band", "the", "minimum", "lattice", "phase", "Hamming", "until"]


def draw_slide(size=(960, 540), background="white", ink="black", seed=0, line_count=9):
    """Draw left-aligned lines of text."""
    slide, rng = Image.new("RGB", size, background), np.random.default_rng(seed)
    for index in range(line_count):
        text = " ".join(rng.choice(WORDS, 7))
        ImageDraw.Draw(slide).text((70, 50 + 48 * index), text, ink, font_size=30)
    return slide


def project_corners(aspect_ratio, angles=(8, 18, 3), width=420):
    """Return the corners of a rectangle `width` pixels wide that is rotated by `angles` degrees about x, y and z."""
    focal_length = 600
    points = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * (width / 2, width / 2 / aspect_ratio, 0)
    points = Rotation.from_euler("xyz", angles, degrees=True).apply(points) + (0, 0, focal_length)
    return points[:, :2] / points[:, 2:] * focal_length + np.array(PHOTO_SIZE) / 2


def paste_slide(photo, slide, corners):
    """Paste `slide` into the quadrilateral `corners` of `photo`, with antialiasing."""
    rows, values = [], []
    for (x, y), (u, v) in zip(2 * corners, np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * slide.size, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
        values += [u, v]
    size, coefficients = (2 * photo.width, 2 * photo.height), tuple(np.linalg.solve(rows, values))
    layer = slide.convert("RGBA").transform(size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR)
    layer = layer.reduce(2)
    photo.paste(layer, mask=layer)
    return photo


def photograph_slide(slide, corners, wall=(50, 45, 40), is_light_uneven=True):
    """Return a photo with blur and noise, shape (1, 3, H, W). Uneven light turns white into a bluish 137 to 170."""
    photo = paste_slide(Image.new("RGB", PHOTO_SIZE, wall), slide, corners)
    pixels = np.array(photo.filter(ImageFilter.GaussianBlur(0.5))) / 255
    if is_light_uneven:
        y, x = np.mgrid[: PHOTO_SIZE[1], : PHOTO_SIZE[0]] / PHOTO_SIZE[0]
        pixels *= (0.68 - 0.5 * (x - 0.4) ** 2 - 0.4 * (y - 0.3) ** 2)[..., None] * (0.92, 0.97, 1)
    pixels += np.random.default_rng(0).normal(0, 0.004, pixels.shape)
    return torch.from_numpy(pixels.clip(0, 1)).float().permute(2, 0, 1)[None]


def draw_landscape(size=PHOTO_SIZE, seed=0):
    """Draw a picture without straight lines or text."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(30, 220, (9, 12, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    for x, y, radius in rng.uniform((0, 0, 8), (*size, 50), (25, 3)):
        ImageDraw.Draw(coarse).circle((x, y), radius, tuple(rng.integers(20, 230, 3)))
    return coarse


def convert_to_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


def convert_to_image(tensor):
    return Image.fromarray(tensor.reshape(tensor.shape[-3:]).mul(255).round().byte().permute(1, 2, 0).numpy())
