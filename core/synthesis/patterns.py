"""Moiré patterns: photos of a white screen, from the physical or the diffusion engine, and gratings."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..devices import Device, select_device
from ..errors import MoirekitError
from ..image_ops.conversion import accept_image_types
from ..image_ops.progress import ProgressCallback, split_progress
from ..image_ops.validation import check_batch_size, check_images
from ..parameters import SEED_COUNT, ParameterSpec, resolve_parameters
from .coordinates import FrameWindow
from .frame_renderer import FrameRenderer, check_generator
from .gratings.svg import render_design_svg
from .parameters import COUNT_SPEC, DEFAULT_FRAME_RATE, GRATING_SPECS, PATTERN_BATCH_SPECS, PATTERN_SPECS

if TYPE_CHECKING:
    from ..models.descriptor import ModelSource

MAX_BATCH_PIXELS = 2 * 10**9
_BYTES_PER_PIXEL = 12  # Three float32 channels.
_MAX_TRAINING_ZOOM = 4
_MAX_DIMENSION = 65535
_WIDTH_SPEC = ParameterSpec("width", "Width", 1, "In pixels.", minimum=1, maximum=_MAX_DIMENSION)
_HEIGHT_SPEC = ParameterSpec("height", "Height", 1, "In pixels.", minimum=1, maximum=_MAX_DIMENSION)
_ALL_SPECS = PATTERN_SPECS + PATTERN_BATCH_SPECS + GRATING_SPECS


@accept_image_types("other")
@torch.no_grad()
def sample_pattern(
    width: int,
    height: int,
    *,
    count: int = 1,
    first_frame: int = 0,
    loop_frames: int | None = None,
    frame_rate: float = DEFAULT_FRAME_RATE,
    window: FrameWindow | None = None,
    model: "ModelSource" = None,
    picture: Tensor | None = None,
    device: Device = None,
    progress: ProgressCallback | None = None,
    **parameters: float | str,
) -> Tensor:
    """Generate moiré patterns.

    Args:
        width: The output width, in pixels.
        height: The output height, in pixels.
        count: The number of frames.
        first_frame: The index of the first frame, for generating a long sequence in several calls.
        loop_frames: The period of a looping animation, in frames. By default, `count`.
        frame_rate: Frames per second. An animation's speed per second does not depend on it.
        window: (left, top, frame_width, frame_height), to render only that crop of a larger pattern.
        model: The diffusion engine's generator. By default, the shipped one.
        picture: One image, or one per frame, that displaces the top grating; shape (B, C, h, w), in [0, 1].
        device: The compute device. By default, the fastest available.
        progress: Called with the completed and the total amount of work.
        **parameters: `seed`, `preset`, `engine` and the rest of `PATTERN_SPECS`, `PATTERN_BATCH_SPECS` and
            `GRATING_SPECS`.

    Returns:
        float32 patterns in [0, 1] on the CPU, shape (count, 3, height, width). Gratings with `paper="none"` have a
        fourth channel, alpha.
    """
    settings = resolve_parameters(_ALL_SPECS, parameters)
    width, height = _WIDTH_SPEC.validate_value(width), _HEIGHT_SPEC.validate_value(height)
    count = COUNT_SPEC.validate_value(count)
    check_generator(model, settings)
    if picture is not None:
        if settings["engine"] != "gratings":
            raise MoirekitError(
                f"picture requires the gratings engine, got {settings['engine']}; set engine to gratings, or omit it"
            )
        check_images(picture)
        check_batch_size(picture, count, "pictures")
    renderer = FrameRenderer(
        settings, count, width, height, first_frame, window, select_device(device), loop_frames, frame_rate
    )
    if (pixel_count := count * width * height) > MAX_BATCH_PIXELS:
        raise MoirekitError(
            f"count must be at most {MAX_BATCH_PIXELS // (width * height)} at {width}×{height}, got {count}, "
            f"which would take {pixel_count * _BYTES_PER_PIXEL / 1e9:,.0f} GB"
        )
    first_pattern = renderer.render_pattern(0, model, split_progress(progress, 0, count), picture).cpu()
    if count == 1:  # Avoids a copy, which can take gigabytes.
        return first_pattern
    patterns = torch.empty(count, *first_pattern.shape[1:], dtype=torch.float32)
    for index in range(count):
        frame_progress = split_progress(progress, index, count)
        pattern = renderer.render_pattern(index, model, frame_progress, picture) if index else first_pattern
        patterns[index] = pattern[0]
        frame_progress(1, 1)
    return patterns


@accept_image_types("other")
def pattern_as_svg(
    width: int,
    height: int,
    *,
    first_frame: int = 0,
    loop_frames: int | None = None,
    frame_rate: float = DEFAULT_FRAME_RATE,
    picture: Tensor | None = None,
    **parameters: float | str,
) -> str:
    """Render one frame of the gratings engine as vectors.

    Args:
        width: The canvas width, in pixels.
        height: The canvas height, in pixels.
        first_frame: The frame's index in a sequence.
        loop_frames: The period of a looping animation, in frames.
        frame_rate: Frames per second. An animation's speed per second does not depend on it.
        picture: An image in [0, 1] that displaces the top grating, shape (1, C, h, w).
        **parameters: As for `sample_pattern`. `engine` defaults to `gratings`.

    Returns:
        An SVG document with the geometry that `sample_pattern` rasterizes.
    """
    settings = resolve_parameters(_ALL_SPECS, {"engine": "gratings"} | parameters)
    if settings["engine"] != "gratings":
        raise MoirekitError(
            f"SVG output requires the gratings engine, got {settings['engine']}; set engine to gratings"
        )
    width, height = _WIDTH_SPEC.validate_value(width), _HEIGHT_SPEC.validate_value(height)
    renderer = FrameRenderer(
        settings, 1, width, height, first_frame, None, torch.device("cpu"), loop_frames, frame_rate
    )
    design, opacity, displacement = renderer.get_design(0, picture)
    return render_design_svg(design, width, height, opacity, displacement)


def generate_random_patterns(count: int, width: int, height: int, *, seed: int, device: Device = None) -> Tensor:
    """Generate varied training patterns with the physical engine, without synchronizing with the device.

    Each is a random crop of a frame that is 1 to `_MAX_TRAINING_ZOOM` times as wide.

    Args:
        count: The number of patterns.
        width: The output width, in pixels.
        height: The output height, in pixels.
        seed: The seed of the batch.
        device: The compute and output device. By default, the fastest available.

    Returns:
        Patterns in [0, 1], shape (count, 3, height, width).
    """
    device = select_device(device)
    settings = resolve_parameters(PATTERN_SPECS + PATTERN_BATCH_SPECS, {"preset": "random"})
    samples = torch.rand(count, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    patterns = []
    for seed_fraction, zoom_exponent, x_fraction, y_fraction in samples.tolist():
        zoom = _MAX_TRAINING_ZOOM**zoom_exponent
        frame_width, frame_height = round(width * zoom), round(height * zoom)
        left, top = round(x_fraction * (frame_width - width)), round(y_fraction * (frame_height - height))
        window = FrameWindow(left, top, frame_width, frame_height)
        renderer = FrameRenderer(settings, 1, width, height, int(seed_fraction * SEED_COUNT), window, device)
        patterns.append(renderer.render_pattern(0))
    return torch.cat(patterns)
