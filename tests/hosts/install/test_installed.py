"""The package installs from a wheel and from a git URL, and works offline outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageChops

ROOT = Path(__file__).parents[3]
# Python reports every look-up and connection to an audit hook, whichever library makes it.
NETWORK_GUARD_SCRIPT = """
import os, sys

def reject_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("used the network:", event, arguments, file=sys.stderr)
        os._exit(99)

sys.addaudithook(reject_network_access)
"""


def run_command(*arguments, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(
        [str(argument) for argument in arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, including uncommitted files and excluding ignored ones."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run_command("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run_command("git", "init", cwd=copy)
    run_command("git", "add", ".", cwd=copy)
    run_command(
        "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-m", "Test", cwd=copy
    )
    return copy


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    """A new environment's bin and site-packages directories. It shares our dependencies, but not our moirekit."""
    directory = tmp_path_factory.mktemp(request.param)
    venv.create(directory / "venv")
    python, site_packages = (
        directory / "venv/bin/python",
        Path(sysconfig.get_path("purelib", "venv", {"base": directory / "venv"})),
    )
    # A path in a .pth file is added without its own .pth files, and the editable install is one of those.
    (site_packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    if request.param == "wheel":
        run_command(
            sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, repository
        )  # Builds via the sdist.
        (source,) = directory.glob("*.whl")
    else:
        source = f"git+{repository.as_uri()}"
    run_command(
        python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-deps", source
    )
    (site_packages / "no_network.py").write_text(NETWORK_GUARD_SCRIPT)
    (site_packages / "no_network.pth").write_text("import no_network")
    return python.parent, site_packages


def test_installed_commands_run(installed, tmp_path):
    bin_directory, site_packages = installed
    assert run_command(
        bin_directory / "python", "-c", "import moirekit; print(moirekit.__file__)", cwd=tmp_path
    ).startswith(str(site_packages))
    Image.radial_gradient("L").convert("RGB").save(tmp_path / "clean.png")
    run_command(bin_directory / "moirekit", "add", "clean.png", "-o", "photo.png", "--route", "paper", cwd=tmp_path)
    run_command(bin_directory / "moirekit", "remove", "photo.png", cwd=tmp_path)
    run_command(
        bin_directory / "python",
        "-m",
        "moirekit",
        "pattern",
        "-o",
        "p.png",
        "--size",
        "64x64",
        "--engine",
        "diffusion",
        cwd=tmp_path,
    )
    photo, result = Image.open(tmp_path / "photo.png"), Image.open(tmp_path / "photo-clean.png")
    assert result.size == photo.size and ImageChops.difference(photo, result).getbbox()
    assert Image.open(tmp_path / "p.png").size == (64, 64)


def test_remove_reads_heic(installed, screen_photo, tmp_path):
    pillow_heif.from_pillow(Image.fromarray(screen_photo)).save(tmp_path / "photo.heic", quality=95)
    run_command(installed[0] / "moirekit", "remove", "photo.heic", cwd=tmp_path)
    result = np.asarray(Image.open(tmp_path / "photo-clean.jpg"), float)
    assert np.diff(result, axis=1).std() < 0.3 * np.diff(screen_photo.astype(float), axis=1).std()


def test_package_contains_all_files_except_development_files(installed, repository):
    package = installed[1] / "moirekit"
    excluded_prefixes = ("tests/", "docs/", "benchmarks/", ".", "LICENSE", "pyproject.toml")
    excluded_prefixes += ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
    expected = {
        name
        for name in run_command("git", "ls-files", "-z", cwd=repository).split("\0")
        if name and not name.startswith(excluded_prefixes)
    }
    actual = {
        path.relative_to(package).as_posix() for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"
    }
    assert actual == expected
