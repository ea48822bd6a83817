"""Evaluation of one remover on one paired dataset."""

import torch
from PIL.Image import Resampling
from torch import Tensor

from ...core.devices import Device, select_device
from ...core.errors import MoirekitError
from ...core.image_ops.progress import ProgressCallback
from ...core.models.descriptor import ModelSource
from ...core.models.loader import load_model
from ..data.datasets import ImagePair, PairDataset, read_pair
from .metrics import (
    compute_color_fitted_psnr,
    compute_detail_kept,
    compute_flat_psnr,
    compute_psnr,
    load_lpips,
    resample_image,
)
from .protocols import PROTOCOLS
from .scores import ImageScores, Scores

MIN_IMAGE_SIZE = 32  # The minimum input size of LPIPS's AlexNet.


class Evaluator:
    """Scores a remover on a paired dataset, using the protocol of the dataset's layout."""

    def __init__(self, dataset: PairDataset, model: ModelSource = None, device: Device = None) -> None:
        for pair in dataset.pairs:
            if min(pair.width, pair.height) < MIN_IMAGE_SIZE:
                raise MoirekitError(
                    f"{pair.degraded} is too small to score: expected at least {MIN_IMAGE_SIZE} pixels per side, got "
                    f"{pair.width}×{pair.height}"
                )
        self.dataset = dataset
        self.protocol = PROTOCOLS[dataset.layout]
        self.model, self.device = load_model(model, "remover"), select_device(device)

    @torch.no_grad()
    def compute_images(self, pair: ImagePair) -> dict[str, Tensor]:
        """Restore one pair.

        Args:
            pair: A pair of this dataset.

        Returns:
            The "photo", "result" and "target" images at the target's size, each (1, 3, H, W) in [0, 1].
        """
        degraded, target = (pixels[None].to(self.device) / 255 for pixels in read_pair(pair, self.dataset.layout))
        result = self.protocol.run(self.model, degraded)
        if degraded.shape != target.shape:
            result = (result * 255).round() / 255 if self.protocol.quantizes else result
            degraded, result = (resample_image(image, target.shape[2:], Resampling.BOX) for image in (degraded, result))
        return {"photo": degraded, "result": result, "target": target}

    @torch.no_grad()
    def compute_scores(self, progress: ProgressCallback | None = None) -> Scores:
        """Score every pair before and after restoration.

        Args:
            progress: Called with the completed and total pair counts.

        Returns:
            The per-image metrics. LPIPS is listed as missing if it cannot be loaded.
        """
        try:
            lpips, missing = load_lpips(self.device), {}
        except MoirekitError as error:
            lpips, missing = None, {"lpips": str(error)}

        def compute_metrics(image: Tensor, target: Tensor, pair: ImagePair) -> dict[str, float]:
            quantized = (image * 255).round() / 255 if self.protocol.quantizes and not pair.reduced else image
            metrics = {"psnr": compute_psnr(quantized, target), "ssim": self.protocol.compute_ssim(quantized, target)}
            metrics |= {
                "fitted_psnr": compute_color_fitted_psnr(quantized, target),
                "flat_psnr": compute_flat_psnr(quantized, target),
            }
            return metrics | ({"lpips": lpips(image, target)} if lpips else {})

        rows = []
        for pair in self.dataset.pairs:
            degraded, result, target = self.compute_images(pair).values()
            result_metrics = compute_metrics(result, target, pair)
            result_metrics["detail_kept"] = compute_detail_kept(degraded, result, target)
            rows.append(ImageScores(pair.name, compute_metrics(degraded, target, pair), result_metrics))
            if progress:
                progress(len(rows), len(self.dataset.pairs))
        return Scores(self.model.name, self.dataset.layout, self.protocol.description, missing, rows)
