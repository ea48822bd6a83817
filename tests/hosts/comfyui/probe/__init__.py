"""A node pack that passes exact tensors in and out of ComfyUI and exposes the server's internal state.

It loads just before moirekit and, like many real packs, puts its own `core` package on `sys.path`.
"""

import sys
from pathlib import Path

import comfy.model_management as management
import nodes
import torch
from aiohttp import web
from comfy_config.config_parser import extract_node_configuration
from server import PromptServer

from .monitor import ACCELERATOR, ResourceMonitor

sys.path.insert(0, str(Path(__file__).parent))
import core  # noqa: E402

MODULES_BEFORE = set(sys.modules)
routes = PromptServer.instance.routes
loaded_tensors = {}
monitors = []
sys_path_snapshots = []


async def load_next_pack(*arguments, load=nodes.load_custom_node, **options):
    sys_path_snapshots.append(list(sys.path))
    loaded = await load(*arguments, **options)
    sys_path_snapshots.append(list(sys.path))
    return loaded


nodes.load_custom_node = load_next_pack


class LoadTensor:
    """Loads a tensor with the dtype and strides that it was saved with."""

    RETURN_TYPES, FUNCTION = ("IMAGE", "MASK"), "load"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"path": ("STRING",)}}

    def load(self, path):
        loaded_tensors[path] = torch.load(path, weights_only=True)
        return loaded_tensors[path], loaded_tensors[path]


class SaveTensors:
    """Saves a node's outputs, and its inputs as they are afterwards."""

    RETURN_TYPES, FUNCTION, OUTPUT_NODE = (), "save", True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"path": ("STRING",), "image": ("IMAGE",)}, "optional": {"mask": ("MASK",)}}

    def save(self, path, image, mask=None):
        torch.save({"image": image, "mask": mask, "inputs": loaded_tensors}, path)
        loaded_tensors.clear()
        return ()


@routes.get("/probe/imports")
async def get_imports(_):
    return web.json_response(
        {
            "paths_around_loading": sys_path_snapshots,
            "path": sys.path,
            "core": sys.modules["core"] is core and core.OWNER,
            "new": {name: getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - MODULES_BEFORE},
        }
    )


@routes.get("/probe/aliases")
async def get_aliases(_):
    """Newer ComfyUIs put these in /object_info."""
    pack_nodes = {name: node for name, node in nodes.NODE_CLASS_MAPPINGS.items() if name.startswith("Moirekit")}
    return web.json_response({name: node.GET_SCHEMA().search_aliases for name, node in pack_nodes.items()})


@routes.get("/probe/registry")
async def get_registry_config(request):
    return web.json_response(extract_node_configuration(request.query["pack"]).model_dump())


@routes.get("/probe/models")
async def get_loaded_models(_):
    """The networks that ComfyUI holds as loaded on the accelerator."""
    networks = [patcher.model[0] for patcher in management.loaded_models() if patcher.load_device == ACCELERATOR]
    return web.json_response([[type(network).__name__, id(network)] for network in networks])


@routes.post("/probe/watch")
async def start_monitor(request):
    monitors.append(ResourceMonitor(**await request.json()))
    return web.json_response({})


@routes.post("/probe/stop")
async def stop_monitor(_):
    monitors[-1].patches.close()
    return web.json_response(monitors.pop().measurements)


NODE_CLASS_MAPPINGS = {"ProbeLoad": LoadTensor, "ProbeSave": SaveTensors}
