"""Startup, `moirekit doctor` and `moirekit install`."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from moirekit.cli import main
from moirekit.core.extras import EXTRAS
from moirekit.core.models import registry
from moirekit.core.removal import pipeline as removal

BLOCKED_IMPORTS_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split(",")))  # Importing these now fails.
from moirekit.cli.main import app, run_cli
import typer

def list_command_paths(command, *path):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from list_command_paths(inner, *path, name)

paths = list_command_paths(typer.main.get_command(app))
lines = [sys.argv[2:]] if sys.argv[2:] else [[*path, "--help"] for path in paths]
sys.exit(max(map(run_cli, lines)))
"""


def run_with_blocked_imports(modules, *arguments):
    return subprocess.run(
        [sys.executable, "-c", BLOCKED_IMPORTS_SCRIPT, modules, *arguments], capture_output=True, encoding="utf-8"
    )


def test_help_does_not_import_torch_or_pyvips():
    result = run_with_blocked_imports("torch,pyvips,numpy")
    assert result.returncode == 0, result.stderr
    assert "moirekit install gimp" in result.stdout and "moirekit train remover" in result.stdout


@pytest.mark.parametrize(
    ("line", "status", "expected_error"),
    [
        ("remove a.jpg --subject screen", 0, ""),
        ("add a.jpg --route paper", 0, ""),
        ("pattern -o b.png --engine diffusion", 1, 'pip install "moirekit[diffusion]"'),
        ("train remover --pictures . -o run", 1, 'pip install "moirekit[train]"'),
        ("evaluate --clean pairs/target", 0, ""),
        ("evaluate pairs -o scores", 1, 'pip install "moirekit[train]"'),
    ],
)
def test_base_install_succeeds_or_names_missing_extra(save_images, line, status, expected_error):
    save_images("a.jpg", "pairs/photo/a.jpg", "pairs/target/a.jpg")
    result = run_with_blocked_imports(",".join(EXTRAS), *line.split())
    assert result.returncode == status and expected_error in result.stderr, result.stderr
    assert len(result.stderr.splitlines()) == status


def test_truncated_file_is_rejected_before_torch_import(save_images):
    save_images("a.jpg")
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:-300])
    result = run_with_blocked_imports("torch", "remove", "a.jpg")
    assert result.returncode == 1 and result.stderr.startswith("moirekit: a.jpg: the file is truncated")
    assert len(result.stderr.splitlines()) == 1


def test_out_of_memory_prints_one_line(run_cli_expecting_error, save_images, monkeypatch):
    save_images("a.jpg")
    monkeypatch.setattr(removal.RemovalPipeline, "process_batch", lambda *_, **__: torch.empty(2**58))
    assert "out of memory" in run_cli_expecting_error("remove", "a.jpg")


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("photo?.jpg", {"photo1.jpg", "photo2.jpg"}),
        ("*.png", {"photo[1].png"}),
        ("photo[1].jpg", {"photo[1].jpg"}),
        ("photo[1].*", {"photo[1].jpg", "photo[1].png"}),
        ("photo[2].jpg", set()),
        ("photo$INDEX.jpg", {"photo$INDEX.jpg"}),
        ("~/photo2.jpg", {"photo2.jpg"}),
    ],
)
def test_windows_expands_wildcards_but_not_brackets(save_images, list_files, monkeypatch, argument, expected):
    save_images("photo1.jpg", "photo2.jpg", "photo[1].jpg", "photo[1].png", "photo$INDEX.jpg")
    Path("out").mkdir()
    monkeypatch.setenv("INDEX", "1")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setattr(
        main, "sys", SimpleNamespace(platform="win32", argv=["moirekit", "remove", argument, "-o", "out"])
    )
    assert main.run_cli() == (0 if expected else 1)
    assert list_files("out") == expected


@pytest.fixture
def _empty_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE", "APPDATA", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.mark.usefixtures("_empty_home")
def test_doctor_reports_devices_models_and_hosts(run_cli):
    report = "\n".join(run_cli("doctor").out)
    for expected in ("ok      cpu (", "ok      fc3dnet-fast: a remover", "reads HEIC", "\nGIMP\n", "\nComfyUI\n"):
        assert expected in report


@pytest.mark.usefixtures("_empty_home")
def test_doctor_continues_after_failed_check(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "BUNDLED_MODELS_DIRECTORY", tmp_path)
    report = "\n".join(run_cli("doctor", status=1).out)
    assert "PROBLEM there is no model fc3dnet-fast" in report and "reads HEIC" in report


@pytest.mark.parametrize(
    ("host", "directory", "options"), [("gimp", "plug-ins", ["--gimp", "3"]), ("comfyui", "custom_nodes", [])]
)
def test_install_and_uninstall(run_cli, list_files, host, directory, options):
    Path(directory).mkdir()
    assert run_cli("install", host, "--dir", directory, *options).out
    assert any("moirekit" in name for name in list_files(directory))
    run_cli("install", host, "--dir", directory, *options, "--uninstall")
    assert not list_files(directory)
