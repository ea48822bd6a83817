"""The remover's recipes, data sources and losses, and the source comparison."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.core.models import ModelConfig, load_model, save_model
from moirekit.training.data.degradations.shooting_baseline import simulate_shooting_pair
from moirekit.training.data.sources import open_mixture
from moirekit.training.data.specs import SOURCE_SPECS, Mixture
from moirekit.training.tasks.losses import VggLoss, compute_edge_loss
from moirekit.training.tasks.remover.recipes import REMOVER_RECIPES
from moirekit.training.tasks.remover.task import RemoverTask, resolve_model_config

CPU = torch.device("cpu")
SIZE_OPTIONS = "--crop 32 --batch 1 --images 1 --bank-size 2 --pattern-count 2"
seeded_settings = settings(derandomize=True, deadline=None, max_examples=15, database=None)


def configure_small_mixture(mixture, fixture_directory, **options):
    inputs = {"pairs": "pairs", "pictures": "clean", "generator": "generator", "tone_model": "trn"}
    options |= {"bank_size": 2, "pattern_count": 2} | {
        name: fixture_directory / directory for name, directory in inputs.items()
    }
    unused_options = replace(mixture, options=options).find_unused_options()
    return replace(mixture, options={name: value for name, value in options.items() if name not in unused_options})


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ("--preset fc3dnet-unet-cbam --network @fc3dnet --pairs @pairs", "loss `l1-vgg`"),
        (
            "--preset unidemoire-zero-shot --network @esdnet --pictures @clean --generator @generator",
            "the 4 of a folder",
        ),
        (
            "--preset unidemoire-cross-mbcnn --network @mbcnn --pairs @pairs --patterns @clean",
            "4 patterns from a folder",
        ),
    ],
)
def test_paper_recipes_train(run_command_line, options, data):
    if "unidemoire" in options:
        options += " --tone-model @trn"
    output = run_command_line(f"train remover {options} {SIZE_OPTIONS} --vgg-weights @vgg.safetensors -o run")
    assert "not finite" not in output
    assert data in Path("run/model/README.md").read_text(encoding="utf-8")


def test_recipes_resolve_and_ablations_differ():
    networks = {name: resolve_model_config(recipe) for name, recipe in REMOVER_RECIPES.items()}
    assert networks["fine-tune"].kind == "remover"
    with torch.device("meta"):
        ablations = [networks[f"fc3dnet{name}"].build() for name in ("", "-unet", "-cbam", "-unet-cbam")]
    assert len({tuple(network.state_dict()) for network in ablations}) == 4


def test_fc3dnet_crop_size_increases_after_60_epochs(fixture_directory):
    overrides = {"network": str(fixture_directory / "fc3dnet"), "loss": "l1", "crop": 32, "final_crop": 48}
    task = RemoverTask(
        replace(
            REMOVER_RECIPES["fc3dnet"],
            mixture=configure_small_mixture(Mixture({"real": 1}), fixture_directory),
            **overrides,
        ),
        CPU,
    )
    assert [task.batch(1, 0, start)[0].shape[3] for start in (0, 60 * 4 - 1, 60 * 4)] == [32, 32, 48]


@pytest.mark.parametrize("source", SOURCE_SPECS)
def test_source_degrades_targets_on_requested_device(fixture_directory, source):
    mixture = Mixture({source: 1})
    degraded, targets = (
        open_mixture(configure_small_mixture(mixture, fixture_directory, reuse=1), 32, CPU, 0)
        .sample_batch(2, 2, 0)
        .chunk(2, 1)
    )
    assert degraded.shape == targets.shape == (2, 3, 32, 32) and degraded.dtype == targets.dtype == torch.float32
    assert degraded.min() >= 0 and degraded.max() <= 1 and not torch.allclose(degraded, targets, atol=0.01)
    if source in ("real", "multiply", "shooting"):  # The others would move a shared model to the device.
        assert (
            open_mixture(configure_small_mixture(mixture, fixture_directory, reuse=2), 32, torch.device("meta"), 0)
            .sample_batch(1, 1, 0)
            .is_meta
        )


def test_cross_dataset_batch_pairs_real_and_synthetic_inputs(fixture_directory):
    mixture = configure_small_mixture(
        replace(REMOVER_RECIPES["unidemoire-cross"].mixture, weights={"multiply": 1}), fixture_directory
    )
    degraded, targets = open_mixture(mixture, 32, CPU, 0).sample_batch(2, 0, 6).chunk(2, 1)
    assert torch.equal(targets[:2], targets[2:]) and torch.equal(degraded[:2, 1:], targets[:2, 1:])
    assert (degraded[2:] <= targets[2:]).all() and degraded[2:].mean() < 0.95 * targets.mean()


def compute_task_loss(fixture_directory, name, errors, targets):
    """Return the training loss `name` for a network whose output is `targets + errors`."""
    overrides = {
        "network": str(fixture_directory / "fc3dnet"),
        "loss": name,
        "crop": 64,
        "vgg_weights": fixture_directory / "vgg.safetensors",
    }
    task = RemoverTask(
        replace(
            REMOVER_RECIPES["fine-tune"],
            mixture=configure_small_mixture(Mixture({"real": 1}), fixture_directory),
            **overrides,
        ),
        CPU,
    )
    task.network = lambda _: [F.avg_pool2d(targets + errors, scale) for scale in (1, 2, 4)]
    return task.losses((targets, targets), torch.zeros(()))["loss"].item()


def test_zero_shot_loss_is_logarithmic_and_weights_smooth_regions(fixture_directory):
    gray = torch.full((1, 3, 64, 64), 0.5)
    bands = torch.sin(torch.arange(64) * torch.pi / 8) * gray.sign()
    losses = [
        compute_task_loss(fixture_directory, REMOVER_RECIPES["fc3dnet-fast"].loss, amplitude * bands, gray)
        for amplitude in (0.4, 0.2, 0.1, 0.05)
    ]
    assert losses[0] - losses[1] == pytest.approx(losses[2] - losses[3], rel=0.05) and losses[0] > losses[1]

    top = torch.arange(64)[:, None] < 32
    half_textured = gray + 0.2 * top * (torch.arange(64) % 2)
    on_texture, on_smooth = (
        compute_task_loss(fixture_directory, "zero-shot", 0.05 * bands * mask, half_textured) for mask in (top, ~top)
    )
    assert on_smooth > on_texture + 0.1
    everywhere = compute_task_loss(fixture_directory, "zero-shot", 0.05 * bands / 2**0.5, gray)
    assert everywhere > compute_task_loss(fixture_directory, "zero-shot", 0.05 * bands * top, gray) + 0.05, (
        "a fully restored patch must lower the loss"
    )


def test_published_losses_sum_over_three_scales(fixture_directory):
    gray = torch.full((1, 3, 64, 64), 0.5)
    assert compute_task_loss(fixture_directory, "l1", 0.1, gray) == pytest.approx(0.3)
    assert compute_task_loss(fixture_directory, "l1-vgg", 0.1, gray) > 0.3001
    assert compute_task_loss(fixture_directory, "edges", 0.1, gray) == pytest.approx(
        0.1 * 3 * (64**2 + 32**2 + 16**2), rel=1e-3
    )


@seeded_settings
@given(st.integers(0, 2**31 - 1))
def test_shooting_pair_is_aligned_and_has_one_third_brightness(seed):
    image = torch.zeros(1, 3, 32, 32)
    image[..., :16, 16:] = image[..., 16:, :16] = 0.9
    photo, target = simulate_shooting_pair(image, seed)
    assert (photo[target < 1e-6].median() - 20 / 255).abs() < 0.01
    assert (photo[target > 0.89].mean() - 0.3 - 20 / 255).abs() < 0.06


@seeded_settings
@given(st.integers(3, 9), st.integers(3, 9))
def test_edge_loss_matches_diagonal_sobel_kernels(height, width):
    images, targets = torch.rand(2, 2, 3, height, width, generator=torch.Generator().manual_seed(0))
    kernel = torch.tensor([[0.0, 1, 2], [-1, 0, 1], [-2, -1, 0]])
    kernels = torch.stack([kernel, kernel.flip(1)])[:, None].expand(2, 3, 3, 3)
    image_edges, target_edges = (F.conv2d(batch, kernels).abs().sum(1) for batch in (images, targets))
    expected = ((images - targets).abs().sum() + 0.25 * (image_edges - target_edges).abs().sum()) / 2
    torch.testing.assert_close(compute_edge_loss(images, targets), expected)


def test_vgg_loss_sums_layers_and_detaches_targets(fixture_directory):
    images, targets = (torch.rand(1, 3, 8, 8, requires_grad=True) for _ in range(2))
    layers = ["relu1_2", "relu2_2", "relu3_3"]
    combined_loss, *layer_losses = (
        VggLoss(selected_layers, fixture_directory / "vgg.safetensors", 16)
        for selected_layers in [layers, *zip(layers, strict=True)]
    )
    torch.testing.assert_close(
        loss := combined_loss(images, targets), sum(layer_loss(images, targets) for layer_loss in layer_losses)
    )
    loss.backward()
    assert images.grad.any() and targets.grad is None and combined_loss(images, images) == 0


@pytest.mark.requires("kornia", "skimage")
def test_experiment_scores_finished_runs_without_checkpoints(run_command_line):
    line = (
        f"experiment --source real --source multiply --pairs @pairs --pictures @clean --network @fc3dnet {SIZE_OPTIONS}"
    )
    run_command_line(f"{line} -o trained")
    shutil.copytree("trained", "copy", ignore=shutil.ignore_patterns("checkpoint*", "tensorboard"))
    assert "is also the training photo" in run_command_line(f"{line} -o copy --test @pairs", status=1)
    assert "images is 1, not 2" in run_command_line(f"{line} -o copy --test @test --images 2", status=1)
    assert "give --images" in run_command_line(f"{line} -o copy --minutes 1", status=1)

    output = run_command_line(f"{line} -o copy --test @test")
    assert output == Path("copy/results.md").read_text(encoding="utf-8")
    for source in "real", "multiply":
        scores = json.loads(Path("copy", source, "scores.json").read_bytes())
        assert f"| `{source}` | {scores['mean']['result']['psnr']:.2f} |" in " ".join(output.split())


def test_smoothing_gates_are_inherited_and_a_resumed_run_keeps_its_network(run_command_line):
    config = ModelConfig("unet", {"fine": [{"encode": [2], "decode": [2]}] * 2, "coarse": [{"width": 2}]})
    save_model(Path("base"), config, config.build(), card="")
    command = "train remover --source real --pairs @pairs --crop 32 --batch 1"

    def train_and_check_gates(options, run_name):
        run_command_line(f"{command} {options} -o {run_name}")
        return load_model(Path(run_name, "model")).network.smoothing is not None

    assert not train_and_check_gates("--init base --images 1", "plain")
    assert train_and_check_gates("--init base --smoothing --images 1", "gated")
    assert train_and_check_gates("--network base --init gated/model --images 1", "inherited")

    # An upgrade adds gates to the model that the first run started from.
    shutil.rmtree("plain/model")
    shutil.copytree("gated/model", "base", dirs_exist_ok=True)
    assert not train_and_check_gates("--init base --images 2", "plain")
    assert "requires a network with 2 fine levels" in run_command_line(
        f"{command} --network @esdnet --smoothing -o other", status=1
    )
