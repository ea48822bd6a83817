"""`moirekit install gimp`, and its checks in `moirekit doctor`."""

import json
import os
import sys

import pytest

from moirekit.cli.main import run_cli
from moirekit.gimp_plugin.install.installer import check_installation

PROFILES = {
    ".config/GIMP/2.10": "python2",
    ".config/GIMP/3.0": "python3",
    ".config/GIMP/3.2": "python3",
    ".var/app/org.gimp.GIMP/config/GIMP/3.0": "python3",
    "snap/gimp/current/.config/GIMP/2.10": "python2",
    "Library/Application Support/GIMP/3.0": "python3",
    "AppData/Roaming/GIMP/2.10": "python2",
    "AppData/Local/Packages/GIMP.43237F745459_nq49gkq4h4gx8/LocalCache/Roaming/GIMP/3.0": "python3",
    "xdg/GIMP/3.0": "python3",
    "portable": "python2",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("APPDATA", "GIMP3_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    home = tmp_path / "Zoë O'Neil"
    for name, directory in {
        "HOME": "",
        "USERPROFILE": "",
        "XDG_CONFIG_HOME": "xdg",
        "GIMP2_DIRECTORY": "portable",
    }.items():
        monkeypatch.setenv(name, str(home / directory))
    home.mkdir()
    return home


def run_install(*options):
    return run_cli(["install", "gimp", *map(str, options)])


def get_installed_interpreters(home):
    """Return the interpreter in each installed entry point's shebang, by profile."""
    entries = home.rglob("plug-ins/moirekit/moirekit.py")
    return {entry.parents[2].relative_to(home).as_posix(): entry.read_text("utf-8").split()[1] for entry in entries}


def read_settings(directory):
    return json.loads((directory / "moirekit/moirekit-settings.json").read_text())


def test_install_and_uninstall_cover_every_profile(home, capsys):
    for profile in [*PROFILES, ".config/GIMP/2.8"]:
        (home / profile).mkdir(parents=True)
    assert not run_install() and not run_install()
    assert get_installed_interpreters(home) == PROFILES
    output = capsys.readouterr().out
    assert all(str(home / profile) in output for profile in PROFILES) and sys.executable in output
    assert all(os.access(entry, os.X_OK) for entry in home.rglob("moirekit.py"))

    assert not run_install("--uninstall", "--gimp", "2.10")
    assert set(get_installed_interpreters(home).values()) == {"python3"}
    assert not run_install("--uninstall") and not run_install("--uninstall")
    assert not list(home.rglob("plug-ins/*"))


def test_missing_profile_error_gives_hint(capsys):
    assert run_install()
    assert "start GIMP once" in capsys.readouterr().err
    assert [result.ok for result in check_installation()] == [None]


@pytest.mark.parametrize(
    ("directory", "options", "expected"),
    [
        ("GIMP/2.10/plug-ins", [], {"GIMP/2.10": "python2"}),
        ("GIMP/2.10", [], {"GIMP/2.10": "python2"}),
        ("mine/plug-ins", [], {"mine": "python3"}),
        ("mine/plug-ins", ["--gimp", "2.10"], {"mine": "python2"}),
    ],
)
def test_directory_option_accepts_profile_and_infers_version(home, directory, options, expected):
    assert not run_install("--dir", home / directory, *options)
    assert get_installed_interpreters(home) == expected


def test_interpreter_symlink_is_not_resolved(home, monkeypatch):
    (home / "python").symlink_to(sys.executable)
    monkeypatch.chdir(home)
    assert not run_install("--dir", "plug-ins", "--python", "./python")
    assert read_settings(home / "plug-ins")["python"] == str(home / "python")


def test_user_files_are_preserved(home, capsys):
    (user_file := home / "plug-ins/moirekit/notes.py").parent.mkdir(parents=True)
    user_file.write_text("mine")
    assert run_install("--dir", home / "plug-ins")
    assert "move it away" in capsys.readouterr().err

    user_file.rename(home / "notes.py")
    assert not run_install("--dir", home / "plug-ins")
    (home / "notes.py").rename(user_file)
    assert not run_install("--dir", home / "plug-ins") and not run_install("--dir", home / "plug-ins", "--uninstall")
    assert {path.name: path.read_text() for path in user_file.parent.iterdir()} == {
        "notes.py": "mine",
        "installed-files.txt": "",
    }
    assert not run_install("--dir", home / "plug-ins")
    assert not run_install("--dir", home / "elsewhere")


def test_check_runs_worker(home):
    (home / ".config/GIMP/3.0").mkdir(parents=True)
    assert [result.ok for result in check_installation()] == [None]
    run_install()
    assert [result.ok for result in check_installation()] == [True, True]


@pytest.mark.parametrize("damaged_file", ["client.py", "moirekit-settings.json"])
def test_check_detects_missing_interpreter_and_damaged_files(home, damaged_file):
    run_install("--dir", home, "--python", home / "gone")
    files, worker = check_installation(home)
    assert files.ok and worker.ok is False and "gone, cannot be started" in worker.text
    (home / "moirekit" / damaged_file).write_text("")
    ((ok, text),) = check_installation(home)
    assert ok is False and "run `moirekit install gimp`" in text
