"""A remover's scores on a paired dataset, and their JSON and Markdown formats. This module must not import torch."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from ...core.errors import MoirekitError

# Each metric's heading and decimal places.
METRIC_COLUMNS = {
    "psnr": ("PSNR", 2),
    "ssim": ("SSIM", 4),
    "lpips": ("LPIPS", 4),
    "fitted_psnr": ("Color-fitted PSNR", 2),
    "flat_psnr": ("Flat PSNR", 2),
}


@dataclass(frozen=True)
class ImageScores:
    """Metrics by name, for the unprocessed photo and for the restored result."""

    name: str
    photo: dict[str, float]
    result: dict[str, float]

    def compute_gain(self, metric: str) -> float:
        """Return the result's value of `metric` minus the photo's."""
        return self.result[metric] - self.photo[metric]


@dataclass(frozen=True)
class Scores:
    """Per-image scores. The field names are the keys of scores.json.

    `missing` maps each metric that could not be computed to the reason.
    """

    model: str
    layout: str
    protocol: str
    missing: dict[str, str]
    pictures: list[ImageScores]

    @property
    def mean(self) -> ImageScores:
        def average_metrics(rows: list[dict[str, float]]) -> dict[str, float]:
            return {metric: fmean(row[metric] for row in rows) for metric in rows[0]}

        rows = self.pictures
        return ImageScores(
            "mean", average_metrics([row.photo for row in rows]), average_metrics([row.result for row in rows])
        )

    @property
    def gains(self) -> dict[str, float]:
        """The mean flat PSNR gain, and the mean and minimum PSNR gain, in dB; the mean `detail_kept` in percent."""
        flat_gains, gains = ([row.compute_gain(key) for row in self.pictures] for key in ("flat_psnr", "psnr"))
        return {
            "flat_gain": fmean(flat_gains),
            "gain": fmean(gains),
            "worst_gain": min(gains),
            "detail_kept": self.mean.result["detail_kept"],
        }

    @property
    def caption(self) -> str:
        noun = "pairs" if len(self.pictures) > 1 else "pair"
        return f"Means over {len(self.pictures)} {noun}, by {self.protocol}."

    @property
    def notes(self) -> list[str]:
        return [f"{METRIC_COLUMNS[metric][0]} is missing: {reason}." for metric, reason in self.missing.items()]

    def to_json(self) -> str:
        return json.dumps({"mean": {"photo": self.mean.photo, "result": self.mean.result}} | asdict(self), indent=1)

    def to_markdown(self) -> str:
        """Format the means for publication, without model, file or directory names."""
        return "\n\n".join([self.caption, format_markdown_table(build_score_rows(self.mean)), *self.notes])


def build_score_rows(scores: ImageScores) -> list[list[str]]:
    """Return three rows of formatted cells: the headings, the photo's metrics and the result's metrics."""

    def format_cells(row: dict[str, float]) -> list[str]:
        return [
            f"{row[key]:.{decimal_places}f}" if key in row else "missing"
            for key, (_, decimal_places) in METRIC_COLUMNS.items()
        ]

    headings = [heading for heading, _ in METRIC_COLUMNS.values()]
    return [["", *headings], ["Photo", *format_cells(scores.photo)], ["Result", *format_cells(scores.result)]]


def read_scores_as_markdown(path: Path) -> str:
    """Read a scores.json from `moirekit evaluate`, and return its means as Markdown."""
    try:
        stored = json.loads(path.read_bytes())
        images = [ImageScores(**row) for row in stored["pictures"]]
        return Scores(stored["model"], stored["layout"], stored["protocol"], stored["missing"], images).to_markdown()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise MoirekitError(f"{path} is not a scores.json from `moirekit evaluate`") from error


def format_markdown_table(rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table with aligned columns.

    Args:
        rows: The headings, then the body rows. Pipes in cells are escaped and whitespace is collapsed.

    Returns:
        The table, without a trailing newline.
    """
    cells = [[" ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
