"""The extension object that ComfyUI loads."""

from comfy_api.latest import ComfyExtension, io

from .model_list import register_model_directory
from .nodes import Blender, Demoire, Gratings, LoadModel, PatternSampler, ScreenPhoto, ToneRefiner
from .notices import register_notice_route
from .samples import copy_sample_inputs
from .scan_node import Scan


class MoirekitExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        register_model_directory()
        register_notice_route()
        copy_sample_inputs()
        return [Demoire, Scan, ScreenPhoto, PatternSampler, Gratings, Blender, ToneRefiner, LoadModel]
