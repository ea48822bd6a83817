import runpy
from pathlib import Path

from moirekit.core.io.images import read_rgb
from moirekit.core.synthesis.parameters import (
    ADD_BATCH_SPECS,
    ADD_SPECS,
    BLEND_SPECS,
    CAMERA_EFFECT_SPECS,
    GRATING_SPECS,
    PATTERN_SPECS,
)

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


def test_committed_gallery_matches_generated_gallery(tmp_path):
    """This also pins each seed's output, which recorded data sets rely on."""
    runpy.run_path(str(DOCS_DIRECTORY / "draw_gallery.py"))["main"](tmp_path)
    assert len(names := [path.name for path in tmp_path.iterdir()]) == 8
    for name in names:
        shipped_directory = DOCS_DIRECTORY.parent / "gimp_plugin/host" if "-" in name else DOCS_DIRECTORY / "images"
        actual, expected = (read_rgb(directory / name).float() for directory in (tmp_path, shipped_directory))
        assert (actual - expected).abs().mean() < 0.5, f"{name} is out of date: run python docs/draw_gallery.py"


def test_manual_lists_every_preset_and_parameter():
    page = (DOCS_DIRECTORY / "making-moire.md").read_text(encoding="utf-8")
    names = [
        *PATTERN_SPECS[0].choices,
        *(spec.name for spec in ADD_SPECS + ADD_BATCH_SPECS + CAMERA_EFFECT_SPECS + GRATING_SPECS + BLEND_SPECS),
    ]
    assert [name for name in names if f"`{name}`" not in page] == []
