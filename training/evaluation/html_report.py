"""The HTML evaluation report: mean scores, a sortable table, and comparison sliders from worst to best."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

from ...core.io.atomic import write_text
from ...core.io.images import DecodedImage, write_image
from .evaluator import Evaluator
from .scores import METRIC_COLUMNS, ImageScores, Scores, build_score_rows

_REPORT_IMAGE_PATTERN = re.compile(r"\d+-(photo|target|result(-\d+)?)\.jpg")
_GAIN_METRICS = ("psnr", "fitted_psnr", "flat_psnr")


def write_html_report(path: Path, runs: Sequence[tuple[Evaluator, Scores]], slider_count: int) -> None:
    """Write one dataset's report, and its images into pictures/ next to it.

    The displayed results are recomputed: the selection depends on all scores, and all results do not fit in memory.

    Args:
        path: The HTML file.
        runs: Each model's evaluator and scores.
        slider_count: The maximum number of pairs to display.
    """
    scores = [model_scores for _, model_scores in runs]
    result_labels = {
        f"result-{n}" if n > 1 else "result": model_scores.model for n, model_scores in enumerate(scores, 1)
    }
    result_labels = result_labels if len(runs) > 1 else {"result": "Result"}
    for stale_path in path.parent.glob("pictures/*"):
        if _REPORT_IMAGE_PATTERN.fullmatch(stale_path.name):
            stale_path.unlink()
    shown_indices, sections = _select_pairs(scores, slider_count), []
    for number, index in enumerate(shown_indices):
        # Numbered, so that a pair's name never becomes a path.
        pair, stem = runs[0][0].dataset.pairs[index], f"pictures/{number}"
        for role, (evaluator, _) in zip(result_labels, runs, strict=True):
            images = evaluator.compute_images(pair)
            for name, image in (images if role == "result" else {role: images["result"]}).items():
                write_image(path.parent / f"{stem}-{name}.jpg", DecodedImage.from_tensor(image.cpu()), pair.degraded)
        sections.append(
            _render_pair_section(
                index, [model_scores.pictures[index] for model_scores in scores], list(result_labels.values()), stem
            )
        )

    title = escape(", ".join(model_scores.model for model_scores in scores))
    roles = {"photo": "Photo", **result_labels, "target": "Target"}
    page = f"""{Path(__file__).with_suffix(".html").read_text("utf-8")}<title>{title}: evaluation</title>
<h1>{title}</h1>
<p>{escape(scores[0].caption)}</p>
{_render_score_table([model_scores.mean for model_scores in scores], list(result_labels.values()))}
{"".join(f"<p>{escape(note)}</p>" for note in scores[0].notes)}
<p>Every pair, with its gains over the photo in dB. A heading sorts by its column.</p>
{_render_pair_table(scores, list(result_labels.values()), shown_indices)}
<p>Shown below: {len(shown_indices)} of {len(scores[0].pictures)}, the worst first. Drag across an image to compare.
Downscaling an image hides moiré and adds aliasing.</p>
<nav>{_render_image_selector("left", roles, "photo")}{_render_image_selector("right", roles, "result")}
<label><input type="checkbox" id="actual"> Actual size</label></nav>
{"".join(sections)}
</html>
"""
    write_text(path, page)


def _select_pairs(scores: list[Scores], slider_count: int) -> list[int]:
    """Return the indices of the worst pairs by each metric, plus others evenly spaced up to the best."""

    def rank_pairs(model_scores: Scores, metric: str) -> list[int]:
        return np.argsort([row.compute_gain(metric) for row in model_scores.pictures], kind="stable").tolist()

    ranking = rank_pairs(scores[0], _GAIN_METRICS[0])
    worst = [rank_pairs(model_scores, metric)[0] for metric in _GAIN_METRICS for model_scores in scores]
    worst += [int(np.argmin([row.result["psnr"] for row in model_scores.pictures])) for model_scores in scores]
    worst = list(dict.fromkeys(worst))[:slider_count]
    others = [index for index in reversed(ranking) if index not in worst]
    positions = np.linspace(0, len(others) - 1, min(slider_count - len(worst), len(others))).round().astype(int)
    return sorted([*worst, *(others[position] for position in positions)], key=ranking.index)


def _render_pair_section(index: int, rows: list[ImageScores], labels: list[str], stem: str) -> str:
    return f"""<section id="pair-{index}">
<h2>{escape(rows[0].name)}</h2>
<div class="viewer">
<div class="sides"><span class="left">Photo</span><span class="right">{escape(labels[0])}</span></div>
<div class="frame"><div class="pair">
  <img class="right" data-stem="{stem}" src="{stem}-result.jpg" alt="The right side">
  <img class="left" data-stem="{stem}" src="{stem}-photo.jpg" alt="The left side">
  <input type="range" autocomplete="off" aria-label="How much of the left side to show">
</div></div></div>
{_render_score_table(rows, labels)}
</section>
"""


def _render_image_selector(element_id: str, roles: dict[str, str], selected_role: str) -> str:
    options = (
        f'<option value="{role}"{" selected" if role == selected_role else ""}>{escape(name)}'
        for role, name in roles.items()
    )
    selector = f'<select id="{element_id}" autocomplete="off">{"".join(options)}</select>'
    return f"<label>{element_id.capitalize()} {selector}</label>"


def _render_score_table(rows: list[ImageScores], labels: list[str]) -> str:
    headings, photo_row, _ = build_score_rows(rows[0])
    result_rows = ([escape(name), *build_score_rows(row)[2][1:]] for row, name in zip(rows, labels, strict=True))
    return _render_table(headings, [photo_row, *result_rows])


def _render_pair_table(scores: list[Scores], labels: list[str], shown_indices: list[int]) -> str:
    headings = ["Pair"]
    for name in labels:
        prefix = f"{escape(name)}: " if len(labels) > 1 else ""
        headings += [f"{prefix}PSNR", *(f"{prefix}{METRIC_COLUMNS[metric][0]} gain" for metric in _GAIN_METRICS)]
    rows = []
    for index, pair in enumerate(scores[0].pictures):
        rows.append(
            [f'<a href="#pair-{index}">{escape(pair.name)}</a>' if index in shown_indices else escape(pair.name)]
        )
        for row in (model_scores.pictures[index] for model_scores in scores):
            rows[-1] += [f"{row.result['psnr']:.2f}", *(f"{row.compute_gain(metric):+.2f}" for metric in _GAIN_METRICS)]
    return _render_table([f"<button>{heading}</button>" for heading in headings], rows)


def _render_table(headings: list[str], rows: list[list[str]]) -> str:
    body = "".join("<tr><th>" + "<td>".join(row) for row in rows)
    return f'<div class="scrolls"><table><thead><tr><th>{"<th>".join(headings)}<tbody>{body}</table></div>'
