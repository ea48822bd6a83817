"""The pack's installation, imports and metadata."""

import re
import subprocess
from urllib.parse import quote

import pytest

from .server import ensure_comfyui_installed

DISPLAY_NAMES = {
    "MoirekitPatternSampler": "Moiré Pattern Sampler",
    "MoirekitBlender": "Grain-Merge/Multiply Blender",
    "MoirekitToneRefiner": "Tone Refiner",
    "MoirekitDemoire": "Remove Moire, Descreen Fabric/Halftone (FC3DNet Demoiré)",
    "MoirekitScan": "Scan Page (Straighten, Demoiré)",
    "MoirekitScreenPhoto": "Add Moire (Screen Photo)",
    "MoirekitGratings": "Moiré Gratings (Op Art)",
    "MoirekitLoadModel": "Load Moiré Model",
}


def test_requirements_change_no_comfyui_package():
    before, after = (
        set((ensure_comfyui_installed() / name).read_text().splitlines()) for name in ("before.txt", "after.txt")
    )
    assert any(line.startswith("torch==") for line in before) and before <= after
    assert subprocess.run([ensure_comfyui_installed() / "venv/bin/python", "-m", "pip", "check"]).returncode == 0


@pytest.mark.parametrize("server", ["comfy", "installed"])
def test_clone_and_wheel_register_all_nodes(request, server):
    nodes = request.getfixturevalue(server).request("/object_info")
    assert {name: node["display_name"] for name, node in nodes.items() if name.startswith("Moirekit")} == DISPLAY_NAMES


@pytest.mark.parametrize("name", DISPLAY_NAMES)
def test_node_requires_only_image_and_documents_all_inputs(installed, name):
    node = installed.request(f"/object_info/{name}")[name]
    page = installed.request(f"/extensions/moirekit/docs/{name}.md").decode()
    assert list(node["input"]["required"]) in ([], ["image"])
    assert node["description"] and all(node["output_tooltips"]) and page.startswith(f"# {DISPLAY_NAMES[name]}\n")
    for key, (_, options) in (node["input"]["required"] | node["input"]["optional"]).items():
        assert options["tooltip"] and f"`{key}`" in page, key


def test_search_aliases_are_ascii(comfy):
    aliases = comfy.request("/probe/aliases")
    assert aliases.keys() == DISPLAY_NAMES.keys() and "demoire" in aliases["MoirekitDemoire"]
    assert all("moire" in words and "".join(words).isascii() for words in aliases.values())


def test_comfyui_reads_registry_metadata(comfy):
    config = comfy.request(f"/probe/registry?pack={quote(str(comfy.pack))}")
    assert config["tool_comfy"]["publisher_id"] and config["tool_comfy"]["display_name"]
    assert config["project"]["supported_comfyui_version"] == ">=0.3.75"


def test_pack_does_not_affect_other_packs(comfy):
    imports = comfy.request("/probe/imports")
    before, after = imports["paths_around_loading"]
    assert before == after and not any(comfy.pack.name in directory for directory in imports["path"])
    pack_modules = sorted(name for name, file in imports["new"].items() if file and file.startswith(str(comfy.pack)))
    assert (
        imports["core"] == "probe"
        and len(pack_modules) > 1
        and all(name.startswith(f"{pack_modules[0]}.") for name in pack_modules[1:])
    )


def test_networks_and_diffusers_are_imported_lazily(comfy):
    def find_imported_modules(imports, pattern):
        return [name for name in imports["new"] if re.search(pattern, name)]

    assert not find_imported_modules(comfy.imports_at_start, r"\.core\.(networks|hub)|^(diffusers|huggingface_hub)")
    assert find_imported_modules(comfy.imports_without_diffusion, r"\.core\.networks")
    assert not find_imported_modules(comfy.imports_without_diffusion, r"\.core\.hub|^diffusers")
