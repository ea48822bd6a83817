"""`moirekit add` and `moirekit pattern`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import moirekit
from moirekit.core.synthesis.parameters import ADD_SPECS, PATTERN_BATCH_SPECS, PATTERN_SPECS
from moirekit.training.data.datasets import describe_pairs, find_pairs


def assert_file_matches(path, image):
    assert np.abs(np.asarray(Image.open(path)) - image.permute(1, 2, 0).numpy() * 255).max() < 0.51


def convert_to_tensor(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("route", ["capture", "paper"])
def test_add_increments_seed_per_input(run_cli, save_images, pixels, route):
    save_images("in/a.png", "in/b.png")
    run_cli("add", "in", "--seed", 2**31 - 1, "--preset", "rings", "--band-size", 2, "--route", route, "-o", "out")
    for name, seed in (("a", 2**31 - 1), ("b", 0)):
        expected = moirekit.add(convert_to_tensor(pixels), seed=seed, preset="rings", band_size=2, route=route)
        assert_file_matches(f"out/{name}.png", expected[0])


def test_pair_records_reproduce_degraded_images(run_cli, save_images, pixels, list_files):
    save_images("in/b.png")
    Image.fromarray(np.dstack([pixels, pixels[..., 0]])).save("in/a.png")
    run_cli("add", "in", "--pairs", "--preset", "random", "--seed", 5, "--format", "png", "-o", "set")
    assert list_files("set") == {f"000{n}{end}" for n in (0, 1) for end in ("_gt.png", "_moire.png", ".json")}
    assert np.array_equal(Image.open("set/0001_gt.png"), pixels)
    for number, source in enumerate(["a.png", "b.png"]):
        record = json.loads(Path(f"set/000{number}.json").read_text())
        assert (record["source"], record["settings"]["seed"]) == (source, 5 + number)
        reproduced = moirekit.add(convert_to_tensor(Image.open(f"set/000{number}_gt.png")), **record["settings"])
        assert_file_matches(f"set/000{number}_moire.png", reproduced[0])

    run_cli("add", "in", "--pairs", "-o", "jpeg")
    dataset = find_pairs(Path("jpeg"))
    assert (dataset.layout, len(dataset.pairs)) == ("uhdm", 2)


@pytest.mark.parametrize("options", ["--preset classic", "--preset crt", "--preset random", "--route paper"])
def test_pairs_preserve_target_exposure(run_cli, options):
    gradient = np.linspace(30, 235, 256)[:, None, None] * np.ones((1, 320, 1)) * [1, 0.95, 0.8]
    Image.fromarray(gradient.astype(np.uint8)).save("a.png")
    run_cli("add", "a.png", "--pairs", "--format", "png", "-o", "set", *options.split())
    error = np.asarray(Image.open("set/0000_moire.png"), float) - np.asarray(Image.open("set/0000_gt.png"))
    assert np.abs(error.reshape(2, -1, 3).mean(1)).max() < 1.5 and error.std() > 2


@pytest.mark.parametrize("simulator", ["screen", "print", "fabric"])
def test_simulator_pairs_are_aligned_and_reproducible(run_cli, save_images, simulator):
    save_images("a.png")
    arguments = "add", "a.png", "--pairs", "--simulator", simulator, "--crop", 72
    run_cli(*arguments, "--count", 4, "--seed", 5, "-o", "set")
    pairs = find_pairs(Path("set")).pairs
    assert [(pair.width, pair.height, pair.target.suffix) for pair in pairs] == [(72, 72, ".png")] * 4
    degraded, targets = (
        np.stack([np.asarray(Image.open(getattr(pair, role)), float) for pair in pairs])
        for role in ("degraded", "target")
    )
    assert 1 < (degraded - targets).std() < (degraded - np.roll(targets, 1, 0)).std()
    settings = json.loads(Path("set/0003.json").read_text())["settings"]
    assert settings == {"simulator": simulator, "crop": 72, "seed": 8}
    run_cli(*arguments, "--seed", 8, "-o", "repeated")
    assert np.array_equal(Image.open("repeated/0000_moire.png"), degraded[3])


def test_generated_pairs_are_described_as_synthetic(run_cli, save_images):
    save_images("a.png")
    run_cli("add", "a.png", "--pairs", "--count", 2, "-o", "set")
    dataset = find_pairs(Path("set"))
    assert describe_pairs(dataset) == "2 synthetic pairs made by moirekit"
    Path("set/0000.json").write_text("[]")
    assert describe_pairs(dataset) == "2 pairs (1 of them synthetic, made by moirekit)"
    Path("set/0001.json").unlink()
    assert describe_pairs(dataset) == "2 pairs"


@pytest.mark.parametrize("batch", ["varied", "drifting"])
def test_pattern_frames_match_python_api(run_cli, list_files, batch):
    run_cli("pattern", "-o", "p.png", "--size", "48x32", "--seed", 3, "--angle", -30, "--count", 3, "--batch", batch)
    assert list_files() == {"p-0000.png", "p-0001.png", "p-0002.png"}
    for number, frame in enumerate(moirekit.sample_pattern(48, 32, seed=3, angle=-30, count=3, batch=batch)):
        assert_file_matches(f"p-000{number}.png", frame)


def test_diffusion_pattern_matches_python_api(run_cli):
    run_cli("pattern", "-o", "p.png", "--size", "48x32", "--engine", "diffusion")
    assert_file_matches("p.png", moirekit.sample_pattern(48, 32, engine="diffusion")[0])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["pattern", "-o", "a.png"], "a.png already exists"),
        (["pattern", "-o", "p.txt"], "p.txt: the name must end in"),
        (["pattern", "-o", "p.png", "--size", "0x10"], "such as 1920x1080"),
        (["pattern", "-o", "p.png", "--size", "20000x20000"], "limit of 250 megapixels"),
        (["pattern", "-o", "p.png", "--count", "0"], "count must be a whole number from 1"),
        (["pattern", "-o", "p.png", "--preset", "tartan"], "preset must be one of classic"),
        (["add", "a.png", "--band-size", "9"], "must be from 0.25 to 4"),
        (["add", "a.png", "--seed", "-1"], "seed must be a whole number from 0"),
        (["add", "a.png", "b.png", "--engine", "diffusion"], "paper"),
        (["add", "a.png", "b.png", "--route", "paper", "--tone-model", "missing"], "there is no model missing"),
        (["add", "a.png", "b.png", "--tone-model", "tone"], "set route to paper"),
        (["add", "a.png", "b.png", "--route", "paper", "--generator", "generator"], "set engine to diffusion"),
        (["pattern", "-o", "p.png", "--model", "generator"], "set engine to diffusion"),
        (["add", "a.png", "--pairs"], "add -o DIR"),
        (["add", "a.png", "--simulator", "print"], "--simulator requires --pairs"),
        (["add", "a.png", "--pairs", "-o", "set", "--crop", "64"], "--crop requires --simulator"),
        (["add", "a.png", "--pairs", "-o", "set", "--simulator", "auto"], "one of screen, print, fabric"),
        (["add", "a.png", "--pairs", "-o", "set", "--simulator", "print", "--preset", "crt"], "--preset has no effect"),
        (["add", "a.png", "--pairs", "-o", "."], "contains inputs"),
    ],
)
def test_invalid_option_reports_one_error(run_cli_expecting_error, save_images, arguments, expected_message):
    save_images("a.png", "b.png")
    assert expected_message in run_cli_expecting_error(*arguments)


@pytest.mark.parametrize(
    ("subcommand", "specs"), [("add", ADD_SPECS), ("pattern", PATTERN_SPECS + PATTERN_BATCH_SPECS)]
)
def test_help_lists_every_parameter(run_cli, subcommand, specs):
    words = " ".join(run_cli(subcommand, "--help").out).split()
    assert {f"--{spec.name.replace('_', '-')}" for spec in specs} <= set(words)
