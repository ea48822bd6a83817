"""The first stage of detection on a CPU: a quarter of an image's windows often shows no screen, or only a screen."""

import torch
from torch import Tensor

from ..image_ops.tiles import JPEG_BLOCK_SIZE
from ..networks.spectra import WINDOW_SIZE
from .masks import compute_seed_logits, logits_to_mask

_WINDOW_SPACING = 2 * WINDOW_SIZE
# In a smaller image, sampling saves little time, and can miss faint bands.
_MIN_IMAGE_SIZE = 3 * _WINDOW_SPACING
_MIN_IMAGE_PIXELS = 1280 * 720
# A mask needs a seed logit of 1.7. The margin covers the error of sampling.
_MAX_NO_SCREEN_SEED_LOGIT = 0
_MIN_FULL_SCREEN_MEAN_LOGIT = 2
_MIN_FULL_SCREEN_CELL_FRACTION = 0.78
_MIN_FULL_SCREEN_MASK_MEAN = 0.96


def can_sample_windows(images: Tensor) -> bool:
    """Return whether `images`, shape (B, 3, H, W), have enough windows for a sample to represent them."""
    return min(images.shape[2:]) >= _MIN_IMAGE_SIZE and images.shape[2:].numel() >= _MIN_IMAGE_PIXELS


def sample_windows(images: Tensor) -> Tensor:
    """Join evenly spaced 64×64 windows of `images`, shape (B, 3, H, W), into a mosaic of about half their size."""
    for dim in (2, 3):
        length = images.shape[dim]
        count = round(length / _WINDOW_SPACING)
        starts = (int((index + 0.5) * length / count) - WINDOW_SIZE // 2 for index in range(count))
        # JPEG blocks stay aligned across windows, as they are in an image.
        images = torch.cat([images.narrow(dim, start - start % JPEG_BLOCK_SIZE, WINDOW_SIZE) for start in starts], dim)
    return images


def resolve_sparse_logits(logits: Tensor) -> Tensor | None:
    """Return an image's final logits if its mosaic's show no screen or one that fills it, and None otherwise.

    Both have the shape (1, 2, rows, columns).
    """
    if compute_seed_logits(logits).max() < _MAX_NO_SCREEN_SEED_LOGIT:
        return logits
    screen_logits = logits[:, :1]
    is_full_screen = (
        screen_logits.mean() > _MIN_FULL_SCREEN_MEAN_LOGIT
        and (screen_logits > 0).float().mean() >= _MIN_FULL_SCREEN_CELL_FRACTION
        and logits_to_mask(logits).mean() >= _MIN_FULL_SCREEN_MASK_MEAN
    )
    # The mask's few gaps are errors of sampling, and uniform logits close them.
    return logits.mean((2, 3), keepdim=True).expand_as(logits) if is_full_screen else None
