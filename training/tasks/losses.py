"""Losses from the published papers. Images are (B, 3, H, W) in [0, 1]."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ...core.errors import MoirekitError

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
_VGG_DEPTHS = {"relu1_2": 4, "relu2_2": 9, "relu3_3": 16}

PairLoss = Callable[[Tensor, Tensor], Tensor]
_HISTOGRAM_BIN_COUNT = 64
_HISTOGRAM_KERNEL_WIDTH = 0.02


def create_vgg_layers() -> nn.Sequential:
    """Build an untrained VGG16 up to relu3_3, with the layer indices of its published weights."""
    layers: list[nn.Module] = []
    input_channels = 3
    for width, convolution_count in (64, 2), (128, 2), (256, 3):
        for _ in range(convolution_count):
            layers += [nn.Conv2d(input_channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            input_channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers[:-1])


def _download_vgg() -> Path:
    from huggingface_hub import hf_hub_download

    from ...core.models.hub import wrap_hub_errors

    with wrap_hub_errors(f"the perceptual loss needs --vgg-weights, as {VGG_REPOSITORY} could not be downloaded"):
        return Path(hf_hub_download(VGG_REPOSITORY, "model.safetensors"))


class VggLoss(nn.Module):
    """The L1 distance between VGG16 features, summed over layers. Targets receive no gradient.

    Args:
        layers: Any of "relu1_2", "relu2_2" and "relu3_3".
        weights: A safetensors file with the keys `features.N.weight` and `features.N.bias`, or None to download it.
        size: The width and height to which images are resized, or None to keep their size.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, layers: Sequence[str] = tuple(_VGG_DEPTHS), weights: Path | None = None, size: int | None = 224
    ) -> None:
        super().__init__()
        self.depths, self.size = {_VGG_DEPTHS[layer] for layer in layers}, size
        self.features = nn.Sequential(*list(create_vgg_layers())[: max(self.depths)]).requires_grad_(False)
        weights = weights or _download_vgg()
        try:
            with safe_open(weights, "pt") as file:
                keys = self.features.state_dict()
                self.features.load_state_dict({key: file.get_tensor(f"features.{key}") for key in keys})
        except (OSError, SafetensorError, RuntimeError) as error:
            raise MoirekitError(f"{weights} is not VGG16; give the model.safetensors of {VGG_REPOSITORY}") from error
        self.features.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        pairs = zip(self._extract_features(images), self._extract_features(targets.detach()), strict=True)
        return torch.stack(
            [
                (image_features - target_features).abs().mean(dtype=torch.float32)
                for image_features, target_features in pairs
            ]
        ).sum()

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        features = (images - self.mean) / self.std
        if self.size:
            features = F.interpolate(features, size=(self.size, self.size), mode="bilinear")
        feature_maps = []
        for depth, layer in enumerate(self.features, 1):
            features = layer(features)
            if depth in self.depths:
                feature_maps.append(features)
        return feature_maps


def _compute_diagonal_edges(images: Tensor) -> Tensor:
    """Return the summed magnitudes of both diagonal Sobel filters on R + G + B, shape (B, H − 2, W − 2)."""
    channel_sum = images.float().sum(1)
    horizontal, vertical = (
        channel_sum[:, 1:-1, 2:] - channel_sum[:, 1:-1, :-2],
        channel_sum[:, 2:, 1:-1] - channel_sum[:, :-2, 1:-1],
    )
    diagonal, antidiagonal = (
        channel_sum[:, 2:, 2:] - channel_sum[:, :-2, :-2],
        channel_sum[:, :-2, 2:] - channel_sum[:, 2:, :-2],
    )
    return (2 * diagonal + horizontal + vertical).abs() + (2 * antidiagonal + horizontal - vertical).abs()


def compute_edge_loss(images: Tensor, targets: Tensor) -> Tensor:
    """Compute MBCNN's loss: the L1 of the images plus a quarter of the L1 of their diagonal edges.

    Args:
        images: The network's output, shape (B, 3, H, W).
        targets: The ground truth, of the same shape.

    Returns:
        A scalar, summed over pixels and averaged over the batch.
    """
    edges = (_compute_diagonal_edges(images) - _compute_diagonal_edges(targets)).abs().sum()
    return ((images.float() - targets).abs().sum() + edges / 4) / len(images)


def compute_multiscale_loss(compute_loss: PairLoss, outputs: Sequence[Tensor], targets: Tensor) -> Tensor:
    """Sum a loss over a remover's output scales.

    Args:
        compute_loss: Maps (output, target) to a scalar.
        outputs: One (B, 3, h, w) tensor per scale.
        targets: Shape (B, 3, H, W). They are downscaled without antialiasing, as in the published code.

    Returns:
        A scalar.
    """
    losses = [
        compute_loss(output, F.interpolate(targets, size=output.shape[2:], mode="bilinear")) for output in outputs
    ]
    return torch.stack(losses).sum()


def compute_uv_histogram(images: Tensor) -> Tensor:
    """Compute soft, brightness-weighted histograms of log chromaticity (UniDemoiré, Eq. 16–22).

    Args:
        images: Shape (B, 3, H, W) in [0, 1].

    Returns:
        Shape (B, 3, 64, 64), summing to 1 per image.
    """
    with torch.autocast(images.device.type, enabled=False):
        pixels = images.float().flatten(2)
        brightness = (pixels.square().sum(1) + 1e-12).sqrt()[:, None]
        red, green, blue = (pixels + 1e-6).log()[:, :, None].unbind(1)
        centers = torch.linspace(-3, 3, _HISTOGRAM_BIN_COUNT, device=images.device)[:, None] / _HISTOGRAM_KERNEL_WIDTH
        red_green, red_blue, green_blue = (
            ((ratio / _HISTOGRAM_KERNEL_WIDTH - centers).square() + 1).reciprocal()
            for ratio in (red - green, red - blue, green - blue)
        )
        # The bins are symmetric about 0, so a ratio's inverse has the same kernel values in reverse order.
        weighted = red_green * brightness
        planes = torch.stack(
            [
                weighted @ red_blue.mT,
                (weighted @ green_blue.mT).flip(1),
                (red_blue * brightness @ green_blue.mT).flip(1, 2),
            ],
            1,
        )
        return planes / planes.sum((1, 2, 3), keepdim=True)


def compute_histogram_distance(images: Tensor, references: Tensor) -> Tensor:
    """Compute the Hellinger distance between RGB-uv histograms.

    Args:
        images: Shape (B, 3, H, W) in [0, 1].
        references: Images of the same range, with a batch size of B or 1.

    Returns:
        Shape (B,) in [0, 1].
    """
    return (compute_uv_histogram(images).sqrt() - compute_uv_histogram(references).sqrt()).flatten(1).norm(
        dim=1
    ) * 0.5**0.5


def compute_total_variation(images: Tensor) -> Tensor:
    """Return the anisotropic total variation of (B, C, H, W) `images` per element, as a scalar."""
    return (images.diff(dim=2).abs().sum() + images.diff(dim=3).abs().sum()) / images.numel()
