"""The source comparison: identical training on each moiré source, evaluated on the same real pairs."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import MoirekitError
from ...core.io.atomic import write_text
from ..config import MACHINE_FIELDS
from ..engine.checkpoints import compute_identity, find_identity_mismatch
from ..engine.trainer import MODEL_DIRECTORY_NAME
from ..tasks.remover.recipes import RemoverRecipe
from ..tasks.remover.task import train_remover
from .scores import format_markdown_table

if TYPE_CHECKING:
    from ..data.datasets import PairDataset

_FINISHED_FILE = "finished.json"


def run_experiment(
    recipes: dict[str, RemoverRecipe],
    output_directory: Path,
    test_directory: Path | None,
    training_directory: Path | None,
) -> str:
    """Train each recipe that has not finished, and optionally score the models.

    Args:
        recipes: Recipes by source name.
        output_directory: Receives one run directory per source, and results.md.
        test_directory: Real pairs to score on, or None to only train.
        training_directory: The real training pairs, which must not overlap the test pairs.

    Returns:
        The results as Markdown, or "" without `test_directory`.
    """
    if not test_directory:
        _train_recipes(recipes, output_directory)
        return ""
    from ..data.datasets import find_pairs  # Imported on use: training from a pack does not require libvips.
    from ..data.real_pairs import check_no_overlap

    check_no_overlap(dataset := find_pairs(test_directory), training_directory)
    _train_recipes(recipes, output_directory)
    return _score_recipes(recipes, output_directory, dataset)


def _train_recipes(recipes: dict[str, RemoverRecipe], output_directory: Path) -> None:
    """Train each recipe and write a marker file, so that it can be scored elsewhere without its checkpoint."""
    for name, recipe in recipes.items():
        marker = output_directory / name / _FINISHED_FILE
        summary = {key: value for key, value in asdict(recipe.settings).items() if key not in MACHINE_FIELDS}
        summary |= {key: getattr(recipe, key) for key in ("network", "connection", "fusion")}
        summary |= compute_identity(recipe.get_identity_inputs() | {"vgg_weights": None})
        if not marker.exists():
            train_remover(recipe, marker.parent)
            write_text(marker, json.dumps(summary, indent=1))
        elif mismatch := find_identity_mismatch(json.loads(marker.read_bytes()), summary):
            raise MoirekitError(f"{marker.parent} contains a run whose {mismatch}; choose another --output")


def _score_recipes(recipes: dict[str, RemoverRecipe], output_directory: Path, dataset: "PairDataset") -> str:
    from .evaluator import Evaluator
    from .scores import build_score_rows

    rows, notes = [], []
    for name, recipe in recipes.items():
        scores = replace(
            Evaluator(dataset, output_directory / name / MODEL_DIRECTORY_NAME).compute_scores(), model=name
        )
        write_text(output_directory / name / "scores.json", scores.to_json())
        headings, photo_row, result_row = build_score_rows(scores.mean)
        rows = rows or [["Source", *headings[1:]], ["none: the photo", *photo_row[1:]]]
        rows.append([f"`{name}`", *result_row[1:]])
        budget = f"{recipe.settings.images:,} crops of {recipe.crop} pixels in batches of {recipe.settings.batch}"
        notes = [f"{scores.caption} Each network saw {budget}.", *scores.notes]
    text = "\n\n".join([format_markdown_table(rows), *notes]) + "\n"
    write_text(output_directory / "results.md", text)
    return text
