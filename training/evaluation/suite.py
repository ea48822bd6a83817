"""Evaluation of several removers on the same inputs, and the summary that compares them."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from torch import Tensor

from ...core.devices import Device
from ...core.image_ops.progress import ProgressCallback, split_progress
from ...core.io.atomic import write_text
from ...core.models import Model
from ...core.removal.pipeline import run_removal
from ..data.datasets import PairDataset
from .evaluator import Evaluator
from .html_report import write_html_report
from .scores import Scores, format_markdown_table
from .unpaired import Patch, score_boxes, score_clean_images

_PERCENTAGE_METRICS = ("detail_kept", "cleaned", "visible", "untouched", "harmed")


@dataclass(frozen=True)
class EvaluationSuite:
    """The evaluation inputs: paired datasets, flat patches and moiré-free images. Each list may be empty."""

    datasets: list[PairDataset]
    patches: list[Patch]
    clean_paths: list[Path]
    device: Device = None

    def run(
        self, model: Model, output_directories: list[Path], progress: ProgressCallback
    ) -> tuple[dict[str, float], list[Scores]]:
        """Evaluate one model on all inputs.

        Args:
            model: A remover.
            output_directories: One directory per dataset, which receives its scores.json.
            progress: Called with the completed and total work.

        Returns:
            The summary metrics by name, and the scores on each dataset.
        """
        step_count, scores = len(self.datasets) + 2, []
        for index, (dataset, directory) in enumerate(zip(self.datasets, output_directories, strict=True)):
            evaluator = Evaluator(dataset, model, self.device)
            scores.append(evaluator.compute_scores(split_progress(progress, index, step_count)))
            directory.mkdir(parents=True, exist_ok=True)
            write_text(directory / "scores.json", scores[-1].to_json() + "\n")

        def restore_image(image: Tensor) -> Tensor:
            return run_removal(image, model=model, device=self.device).images

        metrics = _aggregate_gains([dataset_scores.gains for dataset_scores in scores]) if scores else {}
        if self.patches:
            metrics |= score_boxes(self.patches, restore_image, split_progress(progress, step_count - 2, step_count))
        if self.clean_paths:
            metrics |= score_clean_images(
                self.clean_paths, restore_image, split_progress(progress, step_count - 1, step_count)
            )
        return metrics, scores

    def write_reports(
        self, models: list[Model], scores: list[list[Scores]], report_paths: list[Path], slider_count: int
    ) -> None:
        """Write one HTML report per dataset, comparing all models.

        Args:
            models: The evaluated removers.
            scores: Indexed by model, then by dataset.
            report_paths: One HTML file per dataset.
            slider_count: The maximum number of pairs that a report displays.
        """
        for index, (dataset, report_path) in enumerate(zip(self.datasets, report_paths, strict=True)):
            report_path.parent.mkdir(parents=True, exist_ok=True)
            runs = zip(models, scores, strict=True)
            write_html_report(
                report_path,
                [(Evaluator(dataset, model, self.device), model_scores[index]) for model, model_scores in runs],
                slider_count,
            )


def write_summary(metrics: dict[str, dict[str, float]], path: Path) -> str:
    """Write `metrics`, keyed by model and then by metric, to `path` as JSON, and return a Markdown table."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps(metrics, indent=1) + "\n")
    names = next(iter(metrics.values()))
    rows = (
        [f"{name}, {'%' if name in _PERCENTAGE_METRICS else 'dB'}", *(f"{row[name]:.2f}" for row in metrics.values())]
        for name in names
    )
    return format_markdown_table([["", *metrics], *rows])


def _aggregate_gains(gains: list[dict[str, float]]) -> dict[str, float]:
    """Combine per-dataset gains, weighting datasets equally regardless of size."""
    return {
        name: (min if name == "worst_gain" else fmean)([dataset_gains[name] for dataset_gains in gains])
        for name in gains[0]
    }
