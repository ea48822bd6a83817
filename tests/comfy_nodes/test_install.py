"""`moirekit install comfyui`, without ComfyUI. tests/hosts/comfyui starts a real ComfyUI on the installed pack."""

import re
import shlex
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pip
import pytest

import moirekit
from moirekit import MoirekitError
from moirekit.comfy_nodes.install import check_installation, install_nodes, uninstall_nodes


@pytest.fixture
def custom_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.delenv("COMFYUI_PATH", raising=False)
    monkeypatch.chdir(tmp_path)
    # Restrict pip to the wheels in tmp_path.
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    (tmp_path / "Documents/ComfyUI/custom_nodes").mkdir(parents=True)
    return tmp_path / "Documents/ComfyUI/custom_nodes"


def get_check_statuses(*arguments):
    return [result.ok for result in check_installation(*arguments)]


def build_wheel(directory, name, version, *requirements):
    path, metadata = directory / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        *(f"Requires-Dist: {requirement}" for requirement in requirements),
    ]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{metadata}/METADATA", "\n".join(lines))
        archive.writestr(f"{metadata}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr(f"{metadata}/RECORD", "")
    return path


@pytest.fixture
def site_packages(custom_nodes, tmp_path):
    """The site-packages of a virtual environment in ComfyUI's directory, with every dependency except diffusers."""
    directory = custom_nodes.parent / ".venv"
    venv.create(directory, symlinks=sys.platform != "win32")
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
    (site / "pip").symlink_to(pip.__path__[0])
    libraries = "transformers", "huggingface_hub", "numpy", "pillow", "safetensors", "scipy"
    for name in ("comfyui_frontend_package", *libraries):
        zipfile.ZipFile(build_wheel(tmp_path, name, "1.0")).extractall(site)
    return site


def test_comfyui_is_found_by_default_location_option_and_working_directory(custom_nodes, tmp_path, monkeypatch):
    assert get_check_statuses() == [None]
    assert str(custom_nodes / "moirekit") in install_nodes()[0]
    other = tmp_path / "other/custom_nodes"
    other.mkdir(parents=True)
    assert str(other / "moirekit") in install_nodes(other.parent)[0]
    monkeypatch.chdir(other)
    assert str(other / "moirekit") in uninstall_nodes()[0]
    assert not any(other.iterdir()) and get_check_statuses(custom_nodes) == [True, None]


def test_missing_comfyui_is_reported(custom_nodes, tmp_path):
    custom_nodes.rmdir()
    assert get_check_statuses() == [None]
    with pytest.raises(MoirekitError, match="--dir"):
        install_nodes()
    with pytest.raises(MoirekitError, match="is not a directory"):
        install_nodes(tmp_path / "typo/custom_nodes")


def test_reinstall_updates_pack_and_preserves_user_files(custom_nodes):
    install_nodes()
    pack = custom_nodes / "moirekit"
    (pack / "weights/mine").mkdir()
    (pack / "weights/mine/model.safetensors").write_text("weeks of training")
    (pack / "core/parameters.py").write_text("older")
    assert get_check_statuses() == [False]
    install_nodes()
    assert get_check_statuses() == [True, None]
    assert "left your own files" in uninstall_nodes()[0]
    assert (pack / "weights/mine/model.safetensors").exists() and not (pack / "core").exists()
    install_nodes()
    assert get_check_statuses() == [True, None]


@pytest.mark.parametrize("name", ["moirekit", "ComfyUI-moirekit"])
def test_existing_clone_is_not_replaced_or_duplicated(custom_nodes, name):
    page = custom_nodes / name / "comfy_nodes/web/docs/MoirekitDemoire.md"
    page.parent.mkdir(parents=True)
    page.write_text("edited")
    for action in (install_nodes, uninstall_nodes):
        with pytest.raises(MoirekitError, match="move it away|installed nothing"):
            action()
    assert page.read_text() == "edited" and [path.name for path in custom_nodes.iterdir()] == [name]


def test_diffusers_command_upgrades_no_comfyui_library(site_packages, tmp_path):
    build_wheel(tmp_path, "huggingface_hub", "2.0")
    build_wheel(tmp_path, "diffusers", "2.0", "huggingface_hub>=2")
    build_wheel(tmp_path, "diffusers", "1.0", "huggingface_hub")
    command = install_nodes()[1].partition(", run ")[2]
    assert not list(site_packages.glob("diffusers*")), "the installer itself runs no pip"
    subprocess.run(shlex.split(command), check=True)
    assert {path.name.split("-")[1] for path in site_packages.glob("*.dist-info")} == {"1.0.dist"}
    assert "has every library" in install_nodes()[1]


@pytest.mark.parametrize("root", ["", "Local/Comfy-Desktop"])
def test_desktop_installation_is_found(custom_nodes, tmp_path, monkeypatch, root):
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "Local"))
    (desktop := tmp_path / root / "ComfyUI-Installs/My ComfyUI/ComfyUI/custom_nodes").mkdir(parents=True)
    assert str(desktop / "moirekit") in install_nodes()[0]


def test_registry_pack_has_no_subprocess_or_eval():
    root = Path(moirekit.__file__).parent
    ignored = [line.lstrip("/") for line in (root / ".comfyignore").read_text().splitlines() if line[0] == "/"]
    sources = (path.relative_to(root).as_posix() for path in root.glob("[!.]*/**/*.py"))
    packed = {name: (root / name).read_text("utf-8") for name in sources if not name.startswith(tuple(ignored))}
    packed = {name: code for name, code in packed.items() if not name.startswith(("build/", "venv/"))}
    banned = re.compile(r"subprocess|os\.system|(?<![.\w])(exec|eval)\(|from \.(environment|install) ")
    assert "comfy_nodes/nodes.py" in packed and [name for name, code in packed.items() if banned.search(code)] == []


def test_unrelated_python_is_not_used(site_packages, tmp_path):
    next(site_packages.glob("comfyui*")).rename(tmp_path / "gone")
    assert "--python" in install_nodes()[1]
    with pytest.raises(MoirekitError, match="not a working Python interpreter"):
        install_nodes(python=tmp_path / "nothing")


def test_installer_imports_neither_torch_nor_comfyui():
    code = "import sys, moirekit.comfy_nodes.install; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
