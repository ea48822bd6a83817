"""Training runs through the CLI: outputs, resuming and rejected options."""

import hashlib
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from moirekit.core.models import InferenceConfig, load_model
from moirekit.core.removal.pipeline import remove
from moirekit.training.data.datasets import find_pairs, read_pair
from moirekit.training.tasks.remover.task import RemoverTask

TRAIN_COMMAND = "train remover --source real --pairs @pairs --network @fc3dnet --crop 16 --batch 2"


def read_weights(run):
    return Path(run, "model/model.safetensors").read_bytes()


def test_run_learns_and_writes_model_card_and_logs(run_command_line, fixture_directory):
    line = f"{TRAIN_COMMAND} --crop 32 --batch 4 --images 160 --learning-rate 0.005 --held-out @test -o run"
    before, after = map(float, re.findall(r"held out: gain dB (\S+)", run_command_line(line)))
    assert before == 0 and after > 5
    photo, target = (
        pixels[None] / 255 for pixels in read_pair(find_pairs(fixture_directory / "test").pairs[0], "uhdm")
    )
    assert (remove(photo, model="run/model") - target).abs().mean() < (photo - target).abs().mean() / 2

    card = Path("run/model/README.md").read_text(encoding="utf-8")
    assert "160 in 40 steps" in card and "4 pairs, in the layout" in card and "unfinished" not in card
    events = EventAccumulator("run/tensorboard").Reload()
    assert events.Scalars("loss")[-1].step == 160 and events.Images("pictures")[-1].height == 3 * 32
    assert {path.name for path in Path("run").iterdir()} - {".lock"} == {
        "model",
        "checkpoint.safetensors",
        "tensorboard",
    }


def test_interrupted_run_resumes_to_identical_weights(run_command_line, monkeypatch):
    line = f"{TRAIN_COMMAND} --images 14"
    run_command_line(f"{line} -o uninterrupted")
    batch = RemoverTask.batch

    def interrupt_batch(task, count, seed, start):
        if start == 10:
            raise KeyboardInterrupt
        return batch(task, count, seed, start)

    with monkeypatch.context() as patch:
        patch.setattr(RemoverTask, "batch", interrupt_batch)
        run_command_line(f"{line} -o resumed", status=130)
    assert "unfinished" in Path("resumed/model/README.md").read_text(encoding="utf-8")
    assert "resuming at step 5" in run_command_line(f"{line} -o resumed")
    assert read_weights("resumed") == read_weights("uninterrupted")


def test_run_locks_directory_and_removes_stale_temp_files(run_command_line):
    Path("run").mkdir()
    (stale_file := Path("run/.partial-0123456789ab.safetensors")).touch()
    with FileLock("run/.lock"):
        assert "another run is training in run" in run_command_line(f"{TRAIN_COMMAND} --images 2 -o run", status=1)
    assert stale_file.exists()
    run_command_line(f"{TRAIN_COMMAND} --images 2 -o run")
    assert not stale_file.exists()


def test_card_contains_no_paths(run_command_line, fixture_directory, monkeypatch):
    shutil.copytree(fixture_directory / "pairs", "CLIENT")
    shutil.copytree(fixture_directory / "fc3dnet", "2031")
    line = "train remover --source real --pairs=CLIENT --init 2031 --half-weights --crop 16 --images 2 -oCLIENT-run"
    monkeypatch.setattr(sys, "argv", ["/home/NAME/bin/moirekit", *line.split()])
    run_command_line(line)
    card = Path("CLIENT-run/model/README.md").read_text(encoding="utf-8")
    assert "remover --source real --pairs PAIRS --init INIT --half-weights --crop 16 --images 2 -o OUTPUT" in card
    assert not re.search("CLIENT|NAME|2031", card)


def test_finished_run_is_unchanged_until_budget_increases(run_command_line):
    run_command_line(f"{TRAIN_COMMAND} --images 2 -o run")
    first_weights = read_weights("run")
    assert "already spent" in run_command_line(f"{TRAIN_COMMAND} --images 2 -o run")
    Path("run/model/model.safetensors").unlink()
    run_command_line(f"{TRAIN_COMMAND} --images 2 -o run")
    assert "seed is 0, not 1" in run_command_line(f"{TRAIN_COMMAND} --images 4 --seed 1 -o run", status=1)
    assert read_weights("run") == first_weights
    assert "resuming at step 1" in run_command_line(f"{TRAIN_COMMAND} --minutes 0.001 -o run")
    assert read_weights("run") != first_weights

    Path("run/checkpoint.safetensors").write_bytes(b"cut short")
    assert "damaged" in run_command_line(f"{TRAIN_COMMAND} -o run", status=1)
    Path("run/checkpoint.safetensors").unlink()
    assert "no checkpoint" in run_command_line(f"{TRAIN_COMMAND} -o run", status=1)


def test_resume_compares_inputs_by_content(run_command_line, fixture_directory):
    def format_command(image_directory, tone_model, image_count):
        source = f"--source unidemoire-no-generator --pictures {image_directory} --tone-model {tone_model} --reuse 1"
        size_options = "--network @fc3dnet --crop 16 --batch 1 --bank-size 1 --pattern-count 1"
        return f"train remover {source} {size_options} --images {image_count} -o run"

    run_command_line(format_command("@clean", "@trn", 1))
    assert "tone_model is" in run_command_line(format_command("@clean", "tone", 2), status=1)
    shutil.copytree(fixture_directory / "trn", "refiner")
    shutil.copytree(fixture_directory / "clean", "moved")
    Path("moved/Thumbs.db").touch()
    assert "resuming" in run_command_line(format_command("moved", "refiner", 2))
    Path("moved/0000_gt.png").unlink()
    assert "pictures is" in run_command_line(format_command("moved", "refiner", 3), status=1)


@pytest.mark.parametrize(
    ("options", "uses_detector", "second_pass"),
    [
        ("--network @fc3dnet --pictures @clean", True, 3),
        ("--network @fc3dnet --pictures @clean --pairs @pairs --source simulated=3 --source real", True, 0),
        ("--network @fc3dnet --pairs @pairs --source real", False, 0),
        ("--preset fine-tune --pairs @pairs", True, 0),
    ],
)
def test_inference_config_follows_training_sources(run_command_line, options, uses_detector, second_pass):
    run_command_line(f"train remover {options} --crop 32 --batch 2 --images 1 --bank-size 1 -o run")
    assert load_model("run/model").config.use == InferenceConfig(
        finder=uses_detector, second_pass=second_pass, pool=32 if second_pass else 0
    )


def test_fine_tuning_starts_from_init_model(run_command_line, fixture_directory):
    run_command_line(
        "train remover --preset fine-tune --init @esdnet --pairs @pairs --crop 32 --images 1 --half-weights -o run"
    )
    before, after = (
        load_file(directory / "model.safetensors") for directory in (fixture_directory / "esdnet", Path("run/model"))
    )
    assert {value.dtype for value in after.values()} == {torch.float16}
    assert 0 < max((after[key] - before[key]).abs().max() for key in before) < 1e-3
    digest = hashlib.sha256((fixture_directory / "esdnet/model.safetensors").read_bytes()).hexdigest()
    assert re.search(f"Started from: a local `esdnet` model.*{digest[:16]}", Path("run/model/README.md").read_text())


@pytest.mark.parametrize(("subject", "pitch"), [("print", 8), ("fabric", 0)])
def test_subject_preset_exports_model_without_detector(run_command_line, subject, pitch):
    size_options = "--init @fc3dnet --crop 32 --batch 2 --images 1 --bank-size 1 --bank-side 48 --device cpu"
    run_command_line(f"train remover --preset {subject} --pictures @clean {size_options} -o run")
    assert load_model("run/model").config.use == InferenceConfig(
        subject, pool=32, pitch=pitch, mosaic=subject == "fabric", cascade=subject == "fabric"
    )


def test_run_resumes_after_its_initial_model_changed_network(run_command_line, fixture_directory):
    line = "train remover --source real --pairs @pairs --init start --network @fc3dnet --crop 16 --batch 2 -o run"
    shutil.copytree(fixture_directory / "fc3dnet", "start")
    run_command_line(f"{line} --images 2")
    shutil.copytree(fixture_directory / "esdnet", "start", dirs_exist_ok=True)
    assert "resuming at step 1" in run_command_line(f"{line} --images 4")


def test_demosaicer_trains_alone_and_survives_fine_tuning(run_command_line):
    size_options = "--crop 32 --batch 2 --images 2 --device cpu"
    run_command_line(f"train remover --preset demosaicer --pictures @clean --bank-size 1 {size_options} -o run")
    before, after = (load_model(name).network.state_dict() for name in ("fabric", "run/model"))
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"demosaicer"}
    run_command_line(f"train remover --preset fine-tune --init run/model --pairs @pairs {size_options} -o tuned")
    tuned = load_model("tuned/model")
    assert tuned.config.use.mosaic and load_model("run/model").config.use == load_model("fabric").config.use
    assert torch.equal(tuned.network.demosaicer.head.weight, after["demosaicer.head.weight"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--pictures"),
        ("--pictures @clean --preset demosaicer --network fc3dnet-fast", "the network lacks"),
        ("--pictures @clean --device cuda:9", "no device cuda:9"),
        ("--pictures @clean --source print --source fabric", "one subject"),
        ("--preset fc3dnet", "--pairs"),
        ("--pictures @clean --pairs @pairs", "would not use --pairs"),
        ("--source real=much", "such as real=0.25"),
        ("--source real=0", "such as real=0.25"),
        ("--source real --pairs @pairs --held-out @pairs --crop 32", "is also the training photo"),
        ("--preset best", "one of fc3dnet-fast, print, fabric"),
        ("--source real --pairs @pairs --network absent", "esdnet-l"),
        ("--source real --pairs @pairs --network @trn", "needs a remover"),
        ("--source real --pairs @pairs --network @fc3dnet --crop 20", "multiple of 8"),
        ("--source real --pairs @pairs --network @fc3dnet --crop 80", "0000_moire.png gives 72×64"),
        ("--source real --pairs @pairs --network @esdnet --fusion cbam", "require the network fc3dnet"),
        ("--source real --pairs @pairs --network @fc3dnet --crop 16 --init @esdnet", "not the network"),
        (
            "--source real --pairs @pairs --network @fc3dnet --crop 16 --loss l1-vgg --vgg-weights @trn/config.json",
            "VGG16",
        ),
        ("--pictures @clean --network @fc3dnet --crop 32 --bank-size 1 --epochs 1", "no epochs"),
        ("--pictures @clean --network @fc3dnet --crop 32 --bank-size 1 --final-crop 64", "no epochs"),
    ],
)
def test_invalid_options_print_one_line_and_write_nothing(run_command_line, options, message):
    (line,) = run_command_line(f"train remover -o run {options}", status=1).splitlines()
    assert message in line
    assert not Path("run").exists()
