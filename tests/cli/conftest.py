from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from moirekit.cli import main


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capfd):
    """Run `moirekit ARGUMENTS`, check its exit status, and return its output lines as `out` and `err`."""

    def run_command(*arguments, status=0):
        capfd.readouterr()
        actual_status = main.run_cli([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert actual_status == status, err
        notices = ("no screen was found", " lacks the ", "halftone pitch", "no page was found")
        assert status or all(any(notice in line for notice in notices) for line in err.splitlines())
        return SimpleNamespace(out=out.splitlines(), err=err.splitlines())

    return run_command


@pytest.fixture
def run_cli_expecting_error(run_cli):
    """Run a command that must print one error and change no file, and return the error."""

    def read_directory_tree():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def run_command(*arguments):
        before = read_directory_tree()
        (line,) = run_cli(*arguments, status=1).err
        assert read_directory_tree() == before
        return line

    return run_command


@pytest.fixture
def pixels():
    """40×56×3 uint8: colored bands over a gradient, with no rotational or mirror symmetry."""
    y, x = np.mgrid[:40, :56]
    bands = 20 * np.sin((x + 0.4 * y)[..., None] / 1.5 + np.array([0, 2, 4]))
    return (np.dstack([40 + 3 * x, 40 + 4 * y, 200 - x - 2 * y]) + bands).astype(np.uint8)


@pytest.fixture
def save_images(pixels):
    """Save `pixels` under each name, in the format of its suffix."""

    def save_pixels(*names, **options):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(name, **options)

    return save_pixels


@pytest.fixture
def list_files():
    """Return the relative paths of all files under a directory, including hidden ones."""
    return lambda directory=".": {
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()
    }
