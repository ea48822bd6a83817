"""Input discovery, output naming and the state of the file system after a failure."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from moirekit.core.io import images as image_files
from moirekit.core.io import media
from moirekit.core.removal import pipeline as removal


def test_outputs_are_written_beside_inputs(run_cli, save_images, list_files):
    save_images("photos/a.JPG", "photos/b.png", "photos/inner/c.png")
    for name in ("._a.JPG", ".DS_Store", "notes.txt"):
        Path("photos", name).write_text("not an image")
    before = list_files()
    assert sorted(run_cli("remove", "photos").out) == [
        "photos/a.JPG -> photos/a-clean.JPG",
        "photos/b.png -> photos/b-clean.png",
    ]
    assert list_files() - before == {"photos/a-clean.JPG", "photos/b-clean.png"}


@pytest.mark.parametrize("options", [["--compare"], ["--format", "tif"], ["-r", "-o", "photos/out"]])
def test_second_run_excludes_earlier_outputs(run_cli, save_images, list_files, options):
    save_images("photos/a.jpg", "photos/a.png")
    run_cli("remove", "photos", *options)
    first = list_files()
    assert all("--overwrite" in line for line in run_cli("remove", "photos", *options, status=1).err)
    run_cli("remove", "photos", *options, "--overwrite")
    assert list_files() == first


@pytest.mark.parametrize("name", ["moiré 写真.png", "a[1].png", "b.png[Q=1]", "[red]%s {0}.png", "x" * 240 + ".png"])
def test_special_characters_in_names_are_literal(run_cli, save_images, list_files, name):
    save_images(name, format="PNG")
    (line,) = run_cli("remove", name, "-o", "out[2]/").out
    (result,) = list_files("out[2]")
    assert Path(result).stem == Path(name).stem and line.startswith(name)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems reject these names.")
@pytest.mark.parametrize("name", [os.fsdecode(b"latin-\xe9.png"), "two\nlines\x1b[2J.png"])
def test_unprintable_name_is_escaped(run_cli, save_images, list_files, name):
    save_images(name)
    (line,) = run_cli("remove", name, "-o", "out").out
    assert line.isprintable() and list_files("out") == {name}


def test_single_input_is_written_to_named_file(run_cli, save_images):
    save_images("a.jpg")
    run_cli("remove", "a.jpg", "-o", "new/directory/b.PNG")
    with Image.open("new/directory/b.PNG") as result:
        assert result.format == "PNG"


def test_recursion_mirrors_directories(run_cli, save_images, list_files):
    save_images("in/a.png", "in/2024/a.png", "in/.cache/a.png")
    run_cli("remove", "in", "in/a.png", "--recursive", "-o", "out.1")
    assert list_files("out.1") == {"a.png", "2024/a.png"}


@pytest.mark.parametrize("output", [["-o", "a.png"], ["-o", "."], ["-o", "other.png"]])
def test_existing_output_requires_overwrite(run_cli, run_cli_expecting_error, save_images, output):
    save_images("a.png", "other.png")
    assert "already exists; pass --overwrite" in run_cli_expecting_error("remove", "a.png", *output)
    run_cli("add", "a.png", *output, "--overwrite")
    assert Path("a.png").read_bytes() != Path("other.png").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")
def test_replaced_file_keeps_private_mode(run_cli, save_images):
    save_images("a.png")
    Path("a.png").chmod(0o600)
    run_cli("add", "a.png", "-o", ".", "--overwrite")
    assert Path("a.png").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")
@pytest.mark.parametrize("line", ["remove --compare", "remove --subject screen --overwrite", "add", "add --pairs"])
def test_output_permissions_do_not_exceed_input_permissions(run_cli, save_images, line):
    save_images("a.png")
    if "--overwrite" in line:
        save_images("out/a.png")
    Path("a.png").chmod(0o400)
    run_cli(*line.split(), "a.png", "-o", "out")
    assert {path.stat().st_mode & 0o777 for path in Path("out").glob("*g")} == {0o600}


def test_explicit_input_with_output_name_is_processed(run_cli, save_images, list_files):
    save_images("a.jpg", "a-moire.jpg")
    second = Path("a-moire.jpg").read_bytes()
    run_cli("add", "a.jpg", "a-moire.jpg", "--overwrite")
    assert Path("a-moire.jpg").read_bytes() == second and list_files() > {"a-moire-2.jpg", "a-moire-moire.jpg"}


@pytest.mark.parametrize("arguments", [["a.png"], [".", "-o", "."]])
def test_mask_is_never_overwritten(run_cli, run_cli_expecting_error, save_images, arguments):
    save_images("a.png", "a-moire.png")
    mask = Path("a-moire.png").read_bytes()
    run_cli("add", *arguments, "--mask", "a-moire.png", "--overwrite")
    assert Path("a-moire.png").read_bytes() == mask
    assert "is the mask" in run_cli_expecting_error(
        "add", "a.png", "-o", "a-moire.png", "--mask", "a-moire.png", "--overwrite"
    )


def test_repeated_failed_run_skips_outputs_but_not_restored_input(run_cli, save_images, list_files):
    save_images("in/a.bmp", "in/b.png")
    Path("in/c.jpg").write_text("no image")
    line = "remove", "in", "-o", "in", "--overwrite", "--subject", "screen", "--compare"
    run_cli(*line, status=1)
    first = list_files("in")
    assert not [message for message in run_cli(*line, status=1).out if "->" in message] and list_files("in") == first
    save_images("in/b.png")
    Path("in/c.jpg").unlink()
    assert [message.partition(" ->")[0] for message in run_cli(*line).out if "->" in message] == ["in/b.png"]


def test_resumed_in_place_run_processes_each_image_once(run_cli, save_images, list_files, monkeypatch):
    names = {"a.png", "b.png", "c.png"}
    save_images(*(f"{directory}/{name}" for directory in ("whole", "halves") for name in names))
    run_cli("add", "whole", "-o", "whole", "--overwrite")

    def read_until_interrupted(path, **options):
        if path.name == "c.png":
            raise KeyboardInterrupt
        return image_files.read_pages(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(media, "read_pages", read_until_interrupted)
        run_cli("add", "halves", "-o", "halves", "--overwrite", status=130)
    assert sum("unfinished run" in line for line in run_cli("add", "halves", "-o", "halves", "--overwrite").out) == 2
    assert list_files("halves") == names
    assert all(Path("halves", name).read_bytes() == Path("whole", name).read_bytes() for name in names)


def test_stale_temp_files_are_removed(run_cli, save_images, list_files):
    save_images("a.png", ".partial-0123456789ab.png", ".partial-ba9876543210.png", ".partial-mine.png")
    for name in (".partial-0123456789ab.png", ".partial-mine.png"):
        os.utime(name, (0, 0))
    run_cli("add", "a.png")
    assert list_files() == {"a.png", "a-moire.png", ".partial-ba9876543210.png", ".partial-mine.png"}


def test_out_of_memory_fails_only_one_input(run_cli, list_files, monkeypatch):
    def remove(_pipeline, images, *_, **__):
        return removal.RemovalResult(images + (np.empty(2**56) if images.shape[3] == 9 else 0), [])

    for width in (8, 9, 10):
        Image.new("RGB", (width, 8)).save(f"{width}.png")
    monkeypatch.setattr(removal.RemovalPipeline, "process_batch", remove)
    (line,) = run_cli("remove", "8.png", "9.png", "10.png", "-o", "out", status=1).err
    assert "9.png: out of memory" in line and list_files("out") == {"8.png", "10.png"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("redirection", ["| true", ">&-"])
def test_closed_stdout_does_not_stop_processing(save_images, list_files, redirection):
    save_images(*(f"in/{number}.png" for number in range(5)))
    line = f'set -o pipefail; "$0" -m moirekit add in -o out {redirection}'
    process = subprocess.run(["bash", "-c", line, sys.executable], capture_output=True)
    assert (process.returncode, process.stderr, len(list_files("out"))) == (0, b"", 5)


def test_output_never_overwrites_another_input(run_cli, save_images, list_files):
    save_images("a.jpg", "a.png")
    original = Path("a.png").read_bytes()
    Path("a.png").write_bytes(original[:20])
    run_cli("remove", "a.jpg", "a.png", "-o", ".", "--format", "png", "--overwrite", status=1)
    assert Path("a.png").read_bytes() == original[:20] and "a-2.png" in list_files()


NAMES = st.tuples(
    st.sampled_from(["x", "y"]),
    st.sampled_from(["a", "A", "a-2", "a-compare", "\u00e9", "e\u0301"]),
    st.sampled_from(["png", "PNG", "jpg", "tif"]),
)


@pytest.mark.skipif(sys.platform != "linux", reason="The inputs themselves would collide.")
@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(NAMES, min_size=3, max_size=6), st.sampled_from([[], ["--format", "png"], ["--compare"]]))
def test_output_paths_are_unique(run_cli, list_files, names, options):
    root = Path(mkdtemp(dir="."))
    inputs = [root / directory / f"{stem}.{suffix}" for directory, stem, suffix in sorted(names)]
    for width, path in enumerate(inputs, 10):  # No image has the size of another's comparison.
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (width, 1)).save(path)
    lines = run_cli("remove", *inputs, "-o", root / "out", *options).out
    normalized_names = {name.replace("e\u0301", "\u00e9").lower() for name in list_files(root / "out")}
    assert len(normalized_names) == len(inputs) * (2 if "--compare" in options else 1)
    for source, results in (line.split(" -> ") for line in lines):
        assert Image.open(results.split(", ")[0]).size == Image.open(source).size


def test_failed_input_does_not_stop_batch(run_cli, save_images, list_files):
    save_images("in/a.jpg", "in/b.jpg", "in/d.jpg")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:-300])
    Path("in/c.jpg").write_text("no image")
    errors = run_cli("remove", "missing.jpg", "in", "-o", "out", "--subject", "screen", status=1).err
    assert sorted(line.split(": ")[1] for line in errors) == ["in/b.jpg", "in/c.jpg", "missing.jpg"]
    assert list_files("out") == {"a.jpg", "d.jpg"}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.jpg"], "missing.jpg: No such file"),
        (["empty"], "empty: there are no images"),
        (["a.png", "b.png", "-o", "c.png"], "c.png is one file, but there are 2 inputs"),
        (["a.png", "-o", "c.bmp"], "c.bmp: the name must end in one of .jpg, .png"),
        (["a.png", "-o", "c.png", "--format", "jpg"], "c.png does not end in .jpg"),
        (["a.png", "-o", "b.png/"], "b.png is a file, not a directory"),
        (["a.png", "-o", "b.png/c.png"], "b.png/c.png: cannot be written"),
        (["a.png", "--format", "heic"], "--format must be one of jpg, png"),
        (["a.png", "--strength", "3"], "strength must be from 0 to 2"),
        (["a.png", "--strength", "nan"], "strength must be from 0 to 2"),
        (["a.png", "--mask", "missing.png"], "missing.png: No such file"),
        (["a.png", "b.png", "--device", "cuda:99"], "no device cuda:99"),
        (["a.png", "b.png", "--model", "missing"], "there is no model missing"),
        (["a.png", "b.png", "--model", "damaged"], "model damaged is damaged"),
    ],
)
def test_invalid_argument_reports_one_error(run_cli_expecting_error, save_images, arguments, expected_message):
    save_images("a.png", "b.png")
    Path("empty").mkdir()
    Path("damaged").mkdir()
    for name in ("config.json", "model.safetensors"):
        Path("damaged", name).write_text("{")
    assert expected_message in run_cli_expecting_error("remove", *arguments)


def test_compare_writes_side_by_side_image(run_cli, save_images, pixels):
    save_images("a.png")
    run_cli("remove", "a.png", "--compare")
    expected = np.hstack([pixels, Image.open("a-clean.png")]).astype(int)
    assert np.abs(np.asarray(Image.open("a-clean-compare.jpg")) - expected).mean() < 2


def test_io_overlaps_computation(run_cli, save_images, monkeypatch):
    save_images("in/a.png", "in/b.png", "in/c.png")
    computing_b, read_c, wrote_a = threading.Event(), threading.Event(), threading.Event()
    write, models = image_files.write_pages, []

    def read_after_computation_starts(path, **options):
        if path.name == "c.png":
            assert computing_b.wait(30)
            read_c.set()
        return image_files.read_pages(path, **options)

    def write_after_computation_starts(*arguments):
        assert computing_b.wait(30)
        write(*arguments)
        wrote_a.set()

    def remove(pipeline, images, *_, **__):
        models.append(pipeline.remover)
        if len(models) == 2:
            computing_b.set()
            assert read_c.wait(30) and wrote_a.wait(30)
        return removal.RemovalResult(images, [])

    monkeypatch.setattr(media, "read_pages", read_after_computation_starts)
    monkeypatch.setattr(media, "write_pages", write_after_computation_starts)
    monkeypatch.setattr(removal.RemovalPipeline, "process_batch", remove)
    run_cli("remove", "in", "-o", "out")
    assert models[0].network and models == [models[0]] * 3


def test_full_disk_leaves_no_partial_file(run_cli_expecting_error, save_images, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(28, "No space left on device")

    save_images("a.png")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert "a-clean.png: cannot be written (No space left" in run_cli_expecting_error(
        "add", "a.png", "-o", "a-clean.png"
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals.")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_leaves_only_complete_pairs(save_images, list_files, signal_number):
    save_images(*(f"in/{number}.png" for number in range(100)))
    arguments = [sys.executable, "-m", "moirekit", "add", "in", "--pairs", "-o", "out"]
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job would ignore it.
    ) as process:
        process.stdout.readline()
        process.send_signal(signal_number)
        errors = process.communicate()[1]
    assert (process.returncode, errors.strip()) == (130, b"")
    pair_count = len(list_files("out")) // 3
    assert 0 < pair_count < 100
    assert list_files("out") == {
        f"{n:04}{end}" for n in range(pair_count) for end in ("_gt.jpg", "_moire.jpg", ".json")
    }
    for path in Path("out").glob("*.jpg"):
        Image.open(path).load()


def test_unreadable_subdirectory_does_not_stop_batch(run_cli, save_images, list_files, monkeypatch):
    save_images("card/DCIM/a.jpg", "card/locked/b.jpg", "card/z.jpg")
    iterdir = Path.iterdir

    def iterdir_with_permissions(directory):  # CI runs as root, which ignores real permissions.
        if directory.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(directory)

    monkeypatch.setattr(Path, "iterdir", iterdir_with_permissions)
    (line,) = run_cli("remove", "card", "-r", "-o", "out", "--subject", "screen", status=1).err
    assert "locked: Permission denied" in line
    assert list_files("out") == {"DCIM/a.jpg", "z.jpg"}
