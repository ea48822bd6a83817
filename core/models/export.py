"""Exporting a remover as ONNX, and verifying the export against torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import onnxscript  # noqa: F401  torch imports it only after tracing, and would wrap the ImportError.
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from ..errors import MoirekitError
from ..networks.base import Remover
from .descriptor import Model

INPUT_NAME = "input"
OUTPUT_NAME = "output"
OPSET_VERSION = 18
_DIMENSION_NAMES = {0: "batch", 2: "height", 3: "width"}
# Tracing specializes on dimensions of 1 and on pooling windows that exceed their input, so the example is large. It is
# never initialized, because tracing reads only its shape.
_TRACE_SHAPE = (2, 3, 2051, 2309)
# A batch that is smaller than the pooling windows, and an image that spans several. Both need padding.
_VERIFICATION_SHAPES = ((2, 3, 19, 37), (1, 3, 101, 197))
_MAX_ERROR = 1e-3  # A quarter of an 8-bit level.


class PaddedRemover(nn.Module):
    """The exported function: one pass of `network` over images of any size, clipped to [0, 1]."""

    def __init__(self, network: Remover) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        multiple = self.network.tiling_requirements.multiple
        height, width = images.shape[2:]
        padded_height, padded_width = ((length + multiple - 1) // multiple * multiple for length in (height, width))
        padded = F.pad(images, (0, padded_width - width, 0, padded_height - height), mode="replicate")
        return self.network(padded)[0][..., :height, :width].clamp(0, 1)


def export_onnx(model: Model[Remover]) -> tuple[bytes, float]:
    """Convert a remover to a self-contained ONNX model.

    The model maps float32 RGB in [0, 1], shape (N, 3, H, W) with any N, H and W, to the same shape and range.

    Args:
        model: The remover.

    Returns:
        The serialized model, and the largest absolute difference from torch that its verification found.

    Raises:
        MoirekitError: If that difference exceeds `_MAX_ERROR`.
    """
    module = PaddedRemover(model.get_network(torch.device("cpu"))).eval()
    with _suppress_exporter_messages():
        program = torch.onnx.export(
            module,
            (torch.empty(_TRACE_SHAPE),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_shapes=(dict.fromkeys(_DIMENSION_NAMES, torch.export.Dim.DYNAMIC),),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    _normalize_graph(proto.graph)
    serialized = proto.SerializeToString()
    error = _measure_export_error(serialized, module)
    if not error <= _MAX_ERROR:
        raise MoirekitError(f"the ONNX export of {model.name} must match torch within {_MAX_ERROR:g}, got {error:.2g}")
    return serialized, error


def list_omitted_stages(model: Model[Remover]) -> list[str]:
    """Return the steps that `remove` adds to `model`'s network for a still image, which the export lacks."""
    use = model.config.use
    stages = {
        "screen detection": use.finder,
        "wide-band removal": use.second_pass,
        f"downscaling to a halftone pitch of at most {use.pitch} pixels": use.pitch,
        "Bayer alignment": use.mosaic,
        "the demosaicer": getattr(model.network, "demosaicer", None),
    }
    return [name for name, is_used in stages.items() if is_used]


def _normalize_graph(graph: onnx.GraphProto) -> None:
    """Name the free dimensions, and remove what is private or that runtimes interpret differently."""
    for value in (*graph.input, *graph.output):
        for index, name in _DIMENSION_NAMES.items():
            value.type.tensor_type.shape.dim[index].dim_param = name
    del graph.value_info[:]  # It refers to the exporter's own dimension names.
    # The exporter's metadata includes stack traces, with the user's paths.
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "AveragePool" and attributes["ceil_mode"].i and not any(attributes["pads"].ints):
            # Runtimes disagree on `ceil_mode`: the reference evaluator shifts the windows. Padding the bottom and the
            # right, and excluding that from the mean, is equivalent and unambiguous.
            attributes["pads"].ints[2:] = [stride - 1 for stride in attributes["strides"].ints]
            attributes["ceil_mode"].i = 0
            attributes["count_include_pad"].i = 0


def _measure_export_error(serialized: bytes, module: PaddedRemover) -> float:
    proto = onnx.load_from_string(serialized)
    onnx.checker.check_model(proto)
    evaluator = ReferenceEvaluator(proto)  # Unlike ONNX Runtime, it has a build for every supported Python.
    generator = torch.Generator().manual_seed(0)
    errors = []
    for shape in _VERIFICATION_SHAPES:
        images = 0.3 + 0.4 * torch.rand(shape, generator=generator)  # Away from 0 and 1, where clipping hides errors.
        with torch.no_grad():
            expected = module(images).numpy()
        (actual,) = evaluator.run(None, {INPUT_NAME: images.numpy()})
        errors.append(np.abs(actual - expected).max())
    return float(np.max(errors))


@contextmanager
def _suppress_exporter_messages() -> Iterator[None]:
    """Hide the exporter's notices about torch's internals and about optional libraries that no remover uses."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(previous_level)
