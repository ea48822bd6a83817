"""Layering of imports, and the consistency of pyproject.toml with the source tree."""

import ast
import re
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import moirekit
from moirekit.core.extras import EXTRAS

ROOT = Path(__file__).parents[1]
DISTRIBUTIONS = {"PIL": "pillow", "skimage": "scikit-image", "yaml": "pyyaml"}
ALLOWED_IMPORTS = {
    "core": ("core",),
    "training": ("core", "training"),
    "comfy_nodes": ("core", "comfy_nodes"),
    "gimp_plugin": ("core", "gimp_plugin"),
    "cli": ("__version__", "core", "training", "cli", "comfy_nodes.install", "gimp_plugin.install"),
}


def get_package_name(path):
    return ".".join(["moirekit", *path.parent.relative_to(ROOT).parts])


def find_imports(path):
    """Yield (qualified name, is relative) for every import in a file, including those inside functions."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), get_package_name(path))
            yield from ((f"{module}.{alias.name}", node.level > 0) for alias in node.names)


@pytest.mark.parametrize("directory", ALLOWED_IMPORTS)
def test_imports_are_relative_and_respect_layers(directory):
    allowed = tuple(f"moirekit.{name}." for name in ALLOWED_IMPORTS[directory])
    internal_imports = [
        (path.relative_to(ROOT).as_posix(), name, is_relative)
        for path in (ROOT / directory).rglob("*.py")
        for name, is_relative in find_imports(path)
        if name.split(".")[0] == "moirekit"
    ]
    assert internal_imports
    assert [
        (file, name)
        for file, name, is_relative in internal_imports
        if not (is_relative and f"{name}.".startswith(allowed))
    ] == []


def test_pyproject_lists_every_package():
    listed_packages = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert set(listed_packages) == {"moirekit"} | {
        get_package_name(path) for name in ALLOWED_IMPORTS for path in (ROOT / name).rglob("*.py")
    }


def test_version_matches_pyproject():
    # The Comfy Registry reads a literal version from pyproject.toml, and a cloned pack has no package metadata.
    assert moirekit.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def find_imported_distributions(*directories):
    """Return the names of the third-party distributions that the files under `directories` import."""
    modules = {
        name.split(".")[0]
        for directory in directories
        for path in (ROOT / directory).rglob("*.py")
        for name, _ in find_imports(path)
    }
    return {
        DISTRIBUTIONS.get(name, name).replace("_", "-") for name in modules - sys.stdlib_module_names - {"moirekit"}
    }


def test_requirements_cover_imports():
    def get_requirement_names(requirements):
        return {re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements} - {
            "moirekit"
        }

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    base_requirements, extras = get_requirement_names(project["dependencies"]), project["optional-dependencies"]
    assert find_imported_distributions("core", "cli") - base_requirements == {"diffusers", "onnx", "onnxscript"}
    assert find_imported_distributions("training") - base_requirements <= get_requirement_names(extras["train"])
    for extra in ("train", "diffusion", "onnx"):
        assert get_requirement_names(extras[extra]) == {
            DISTRIBUTIONS.get(name, name) for name, extra_name in EXTRAS.items() if extra_name == extra
        }
