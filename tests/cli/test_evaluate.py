"""`moirekit evaluate`, its metrics and its protocols."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter

from moirekit.core.errors import MoirekitError
from moirekit.core.models.descriptor import Model, ModelConfig
from moirekit.core.networks.base import TilingRequirements
from moirekit.training.data.datasets import find_pairs, read_pair
from moirekit.training.evaluation.evaluator import Evaluator
from moirekit.training.evaluation.metrics import (
    compute_color_fitted_psnr,
    compute_detail_kept,
    compute_flat_psnr,
    compute_psnr,
    compute_texture_rms,
)
from moirekit.training.evaluation.scores import read_scores_as_markdown

MODEL_DIRECTORY = Path(__file__).resolve().parents[1] / "core/models/format-1-model"
PAIR_FILE_NAMES = {
    "uhdm": ("0001_moire.png", "0001_gt.png"),
    "fhdmi": ("source/src_00001.png", "target/tar_00001.png"),
    "tip2018": ("source/a_source.png", "target/a_target.png"),
    "lcdmoire": ("moire/000001.png", "clear/000001.png"),
    "folder": ("photo/a.png", "target/a.png"),
}


@pytest.fixture(autouse=True)
def _block_lpips(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)


@pytest.fixture
def write_dataset(pixels):
    def write(layout, size=np.s_[:39, :55]):
        noisy = (pixels + np.random.default_rng(0).normal(0, 9, pixels.shape)).clip(0, 255).astype(np.uint8)
        for name, values in zip(PAIR_FILE_NAMES[layout], (noisy, pixels), strict=True):
            Path("data", name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values[size]).save(Path("data", name))
        return Path("data")

    return write


class BrightenNetwork(torch.nn.Conv2d):
    """Adds 1.4 gray levels, so that quantization is measurable, and records its input."""

    tiling_requirements = TilingRequirements(multiple=8, halo=0)

    def forward(self, images):
        self.last_input = images
        return [images + 1.4 / 255]


def create_brighten_model():
    return Model("brighten", ModelConfig("fc3dnet"), BrightenNetwork(1, 1, 1))


def compute_reference_ssim(a, b, layout):
    """Compute Wang et al.'s SSIM of (3, H, W) arrays in [0, 1], with the window of `layout`'s protocol."""
    is_uniform = layout in ("fhdmi", "lcdmoire")
    sigma = 1.5 if layout == "tip2018" else (0, 1.5, 1.5)

    def compute_mean(x):
        return uniform_filter(x, (1, 7, 7)) if is_uniform else gaussian_filter(x, sigma, mode="nearest", radius=5)

    def compute_covariance(x, y):
        return (compute_mean(x * y) - compute_mean(x) * compute_mean(y)) * (49 / 48 if is_uniform else 1)

    c1, c2 = ((k * (2 if layout == "lcdmoire" else 1)) ** 2 for k in (0.01, 0.03))
    score = (2 * compute_mean(a) * compute_mean(b) + c1) / (compute_mean(a) ** 2 + compute_mean(b) ** 2 + c1)
    score *= (2 * compute_covariance(a, b) + c2) / (compute_covariance(a, a) + compute_covariance(b, b) + c2)
    border = 3 if is_uniform else 5
    return (score if layout == "tip2018" else score[:, border:-border, border:-border]).mean()


@pytest.mark.requires("kornia", "skimage")
@pytest.mark.parametrize("layout", PAIR_FILE_NAMES)
def test_scores_follow_dataset_protocol(write_dataset, layout):
    pairs = find_pairs(write_dataset(layout))
    photo, target = (pixels.double().numpy() / 255 for pixels in read_pair(pairs.pairs[0], layout))
    result = (photo + (1.4 if layout == "uhdm" else 1) / 255).clip(0, 1)
    mean = Evaluator(pairs, create_brighten_model(), "cpu").compute_scores().mean
    for metrics, image in ((mean.photo, photo), (mean.result, result)):
        assert metrics["psnr"] == pytest.approx(-10 * np.log10(np.mean((image - target) ** 2)), abs=1e-3)
        assert metrics["ssim"] == pytest.approx(compute_reference_ssim(image, target, layout), abs=2e-5)


@pytest.mark.usefixtures("readable_meta_tensors")
def test_network_input_is_centered_in_published_padding(write_dataset):
    model, pairs = create_brighten_model(), find_pairs(write_dataset("uhdm"))
    photo = Evaluator(pairs, model, "cpu").compute_images(pairs.pairs[0])["photo"]
    expected = torch.tensor([0.3827, 0.4141, 0.3912]).view(1, 3, 1, 1).repeat(1, 1, 64, 64)
    expected[..., 12:51, 4:59] = photo
    assert torch.equal(model.network.last_input, expected)
    assert Evaluator(pairs, create_brighten_model(), "meta").compute_images(pairs.pairs[0])["result"].is_meta


@settings(max_examples=20, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(seed=st.integers(0, 999), channel_count=st.sampled_from([1, 3]), contrast=st.sampled_from([0, 0.1, 1]))
def test_color_fit_removes_cast_and_never_lowers_psnr(seed, channel_count, contrast):
    rng = torch.Generator().manual_seed(seed)
    target, other = (torch.rand(2, 1, channel_count, 9, 9, generator=rng) * contrast).expand(-1, -1, 3, -1, -1)
    color_matrix = torch.eye(3) * 0.5 + torch.rand(3, 3, generator=rng) * 0.1
    assert compute_color_fitted_psnr(
        torch.einsum("ij,bjhw->bihw", color_matrix, target) + 0.1, target
    ) == pytest.approx(100)
    assert compute_psnr(other, target) <= compute_color_fitted_psnr(other, target) < (101 if contrast == 0 else 40)


@pytest.mark.requires("kornia", "skimage")
def test_printed_scores_match_written_scores(run_cli, run_cli_expecting_error, write_dataset, list_files):
    lines = run_cli("evaluate", write_dataset("fhdmi"), "--model", MODEL_DIRECTORY).out
    assert list_files("evaluation") == {"scores.json", "summary.json", "index.html"} | {
        f"pictures/0-{role}.jpg" for role in ("photo", "result", "target")
    }
    stored = json.loads(Path("evaluation/scores.json").read_bytes())
    assert stored["layout"] == "fhdmi" and stored["mean"]["result"] == stored["pictures"][0]["result"]
    assert "lpips" in stored["missing"] and "lpips" not in stored["mean"]["result"]
    (row,) = (line for line in lines if "Result" in line)
    assert f"{stored['mean']['result']['psnr']:.2f}" in row and "missing" in row
    assert "\n".join(lines).startswith(read_scores_as_markdown(Path("evaluation/scores.json")))
    assert "--overwrite" in run_cli_expecting_error("evaluate", "data", "--model", MODEL_DIRECTORY)
    run_cli("evaluate", "data", "--model", MODEL_DIRECTORY, "--overwrite", "--sliders", 0)
    assert not list_files("evaluation/pictures")


@pytest.mark.requires("kornia", "skimage")
def test_report_shows_worst_pair_for_every_model(run_cli, list_files):
    rng = np.random.default_rng(0)
    for name, noise in zip("abcde", (30, 30, 0, 30, 30), strict=True):
        for role, amount in ("photo", noise), ("target", 0):
            Path(role).mkdir(exist_ok=True)
            pixels = np.tile([[90], [160]], (24, 48)) + rng.uniform(0, amount, (48, 48))
            Image.fromarray(pixels.astype(np.uint8)).convert("RGB").save(f"{role}/{name}.png")
    # `print` treats the stripes as a line screen, so the clean pair has the lowest gain.
    run_cli("evaluate", ".", "--model", "print", "--model", "fabric", "--sliders", 1)
    assert "<h2>c</h2>" in Path("evaluation/set-1/index.html").read_text()
    roles = "photo", "target", "result", "result-2"
    assert list_files("evaluation/set-1/pictures") == {f"0-{role}.jpg" for role in roles}


def test_invalid_input_error_names_file(run_cli_expecting_error, write_dataset):
    assert "a.png is too small" in run_cli_expecting_error(
        "evaluate", write_dataset("folder", np.s_[:20]), "--model", MODEL_DIRECTORY
    )
    Path("data/target/a.png").unlink()
    assert "a.png has no target" in run_cli_expecting_error("evaluate", "data", "--model", MODEL_DIRECTORY)
    with pytest.raises(MoirekitError, match="not a scores.json"):
        read_scores_as_markdown(MODEL_DIRECTORY / "config.json")


@pytest.mark.requires("kornia", "skimage")
def test_lpips_requires_weights_and_uses_unquantized_results(write_dataset, monkeypatch):
    class FakeLpips(torch.nn.Module):
        def __init__(self, **options):
            super().__init__()
            assert (options["net"], options["version"]) == ("alex", "0.1")
            self.net = torch.nn.ModuleDict({"slice1": torch.nn.Sequential(torch.nn.PReLU())})

        def forward(self, result, target, normalize):
            return (result - target).median() * 255 * normalize * self.net["slice1"][0].weight

    def raise_network_error(*_, **__):
        raise URLError("no network")

    evaluator = Evaluator(find_pairs(write_dataset("fhdmi")), create_brighten_model(), "cpu")
    monkeypatch.setitem(sys.modules, "lpips", SimpleNamespace(LPIPS=FakeLpips))
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", raise_network_error)
    assert "AlexNet's weights" in evaluator.compute_scores().missing["lpips"]
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: {"features.0.weight": torch.ones(1)})
    scores = evaluator.compute_scores()
    assert not scores.missing
    assert scores.mean.result["lpips"] - scores.mean.photo["lpips"] == pytest.approx(1.4, abs=1e-3)


def test_flat_psnr_ignores_textured_half_and_shading():
    target = torch.full((1, 3, 128, 128), 0.5)
    target[..., 64:] += 0.2 * (torch.arange(64) // 3 % 2)
    ripple = 0.01 * (1 - 2 * (torch.arange(128)[:, None] % 2))
    result = target + 0.1 + ripple * torch.where(torch.arange(128) < 64, 1, 9)
    assert compute_flat_psnr(result, target) == pytest.approx(40, abs=0.01)


@settings(max_examples=20, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.floats(-0.1, 0.1), min_size=3, max_size=3), st.floats(0, 20))
def test_texture_rms_is_in_levels_and_excludes_shading(shading, levels):
    x = torch.linspace(-1, 1, 128).expand(1, 3, 128, 128)
    patch = 0.5 + shading[0] * x + shading[1] * x * x.mT + shading[2] * x.mT**2
    assert compute_texture_rms(patch + levels / 255 * (1 - 2 * (torch.arange(128) % 2))) == pytest.approx(
        levels, abs=0.01
    )


@pytest.fixture
def _unpaired_files(screen_photo):
    Path("clean").mkdir()
    Image.fromarray(screen_photo).save("é, 1.png")
    Image.radial_gradient("L").save("clean/a.png")


@pytest.mark.requires("kornia", "skimage")
@pytest.mark.usefixtures("_unpaired_files")
@pytest.mark.parametrize(
    "csv_text", ['file,left,top\n"é, 1.png",64,64\n', "\ufeffTop; File ;Left;note\r\n64;é, 1.png; 64;sky\r\n;;;\r\n"]
)
def test_summary_compares_models_on_all_inputs(run_cli, write_dataset, csv_text):
    Path("boxes.csv").write_bytes(csv_text.encode())
    options = "--boxes", "boxes.csv", "--clean", "clean", "--model", "fc3dnet-fast", "--model", MODEL_DIRECTORY
    lines = run_cli("evaluate", write_dataset("folder"), *options).out
    bundled, untrained = json.loads(Path("evaluation/summary.json").read_bytes()).values()
    assert [bundled[name] for name in ("visible", "untouched", "harmed", "kept")] == [0, 100, 0, 60]
    assert [untrained[name] for name in ("cleaned", "untouched", "harmed")] == [0, 0, 100]
    assert bundled["texture_cut"] > 12
    (row,) = json.loads(Path("evaluation/model-2/set-1/scores.json").read_bytes())["pictures"]
    assert untrained["flat_gain"] == row["result"]["flat_psnr"] - row["photo"]["flat_psnr"] < 0
    (line,) = (line for line in lines if "flat_gain" in line)
    assert [float(cell) for cell in line.split("|")[2:4]] == [
        round(summary["flat_gain"], 2) for summary in (bundled, untrained)
    ]


@pytest.mark.usefixtures("_unpaired_files")
@pytest.mark.parametrize(
    ("csv_text", "cause"),
    [
        ("", "columns file, left and top"),
        ("file,left,top\n", "no boxes"),
        ("file,left,top\nclean/a.png,1.5,0", "'1.5'"),
        ("file,left,top\nclean/a.png,200,0", "256×256 when upright"),
        ("file,left,top,band_left,band_top\nclean/a.png,0,0,600,0", "640×640 when downscaled"),
        ("file,left,top,band_left\nclean/a.png,0,0,8", "band_top"),
        ("file,left,top\nclean/b.png,0,0", "b.png"),
    ],
)
def test_invalid_boxes_csv_error_names_cause(run_cli_expecting_error, csv_text, cause):
    Path("boxes.csv").write_text(csv_text)
    assert cause in run_cli_expecting_error("evaluate", "--boxes", "boxes.csv")


@pytest.mark.requires("kornia")
def test_smaller_target_requires_reduce_option(run_cli, run_cli_expecting_error, write_dataset, pixels):
    Image.fromarray(pixels[:39, :55].repeat(2, 0).repeat(3, 1)).save(write_dataset("folder") / "photo/a.png")
    assert "differ in size" in run_cli_expecting_error("evaluate", "data")
    run_cli("evaluate", "data", "--reduce")
    assert json.loads(Path("evaluation/scores.json").read_bytes())["mean"]["photo"]["psnr"] == pytest.approx(100)


@pytest.mark.parametrize("fraction", [0, 0.4, 1])
def test_detail_kept_measures_target_texture_and_ignores_noise(fraction):
    texture, noise = 0.1 * torch.randn(2, 1, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    target = 0.5 + texture
    kept = compute_detail_kept(target + 0.1 * noise, 0.5 + fraction * texture, target)
    assert kept == pytest.approx(100 * fraction, abs=1)
    flat = torch.full_like(target, 0.5)
    assert compute_detail_kept(target, flat, flat) == 100


@pytest.mark.usefixtures("_unpaired_files")
def test_band_cut_is_reported_for_band_boxes(run_cli):
    Path("boxes.csv").write_text(
        'file,left,top,band_left,band_top\n"é, 1.png",64,64,200,200\nclean/a.png,0,0,,', "utf-8"
    )
    run_cli("evaluate", "--boxes", "boxes.csv")
    (summary,) = json.loads(Path("evaluation/summary.json").read_bytes()).values()
    assert summary["band_cut"] > 12
