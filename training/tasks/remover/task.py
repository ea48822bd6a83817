"""The remover task: a restoration network, its data mixture and its loss."""

from collections.abc import Callable
from dataclasses import replace
from math import lcm
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from ....core.errors import MoirekitError
from ....core.models import InferenceConfig, Model, ModelConfig, load_model
from ....core.models.registry import NETWORK_PRESETS
from ....core.models.serialization import CONFIG_FILE, read_config
from ....core.networks import NETWORKS
from ....core.networks.base import Remover
from ....core.networks.demosaic import Demosaicer
from ....core.networks.staged import SMOOTHING_LEVEL_COUNT, StagedRemover, get_demosaicer
from ....core.removal.subjects import SUBJECTS, Preprocessing, Stage, get_simulator_stages
from ...data.degradations.weights import MAX_HALFTONE_PITCH
from ...data.simulated import generate_validation_pairs
from ...data.sources import open_mixture
from ...engine.checkpoints import read_checkpoint_config
from ...loop import train
from ...task import Batch, Task
from ..losses import VggLoss, compute_edge_loss, compute_multiscale_loss
from .losses import compute_block_color_loss, compute_color_loss, compute_detail_loss, compute_zero_shot_loss
from .recipes import FINAL_CROP_CYCLE, RemoverRecipe

_SECOND_PASS_DOWNSCALE = 3
_MAX_POOL_SIZE = 512
_DEMOSAICED_INPUT_INTERVAL = 6
_OPTIONAL_MODULES = ("blurs.", "smoothing.", "demosaicer.")
_BUNDLED_LOSSES = {
    "zero-shot": compute_zero_shot_loss,
    "colour": compute_color_loss,
    "block-color": compute_block_color_loss,
}


def train_remover(recipe: RemoverRecipe, run_directory: Path) -> Path:
    """Train `recipe` or resume it in `run_directory`, and return the exported model's directory."""
    resumed_config = read_checkpoint_config(run_directory)
    return train(lambda device: RemoverTask(recipe, device, resumed_config), recipe.settings, run_directory)


def resolve_model_config(recipe: RemoverRecipe, resumed_config: ModelConfig | None = None) -> ModelConfig:
    """Build the configuration of the model that `recipe` exports.

    Args:
        recipe: The run's configuration.
        resumed_config: The network of the run's checkpoint, if it has one.

    Returns:
        The network, its arguments and its inference configuration.

    Raises:
        MoirekitError: If the network is unknown, is not a remover, or does not support the recipe's overrides.
    """
    if not recipe.network:
        config = load_model(recipe.settings.init, "remover").config
    elif recipe.network in NETWORK_PRESETS:
        config = NETWORK_PRESETS[recipe.network]
    elif (Path(recipe.network) / CONFIG_FILE).is_file():
        config = read_config(Path(recipe.network), recipe.network)
    else:
        raise MoirekitError(
            f"--network must be {', '.join(NETWORK_PRESETS)} or a model directory, got {recipe.network}"
        )
    if config.kind != "remover":
        raise MoirekitError(f"{recipe.network} is a {config.kind} model, but this needs a remover")
    overrides = {name: value for name in ("connection", "fusion") if (value := getattr(recipe, name))}
    if overrides and config.network != "fc3dnet":
        raise MoirekitError(f"--connection and --fusion require the network fc3dnet, got {config.network}")
    if recipe.demosaicer_source and issubclass(NETWORKS[config.network], StagedRemover):
        source_arguments = load_model(recipe.demosaicer_source, "remover").config.arguments
        config = replace(config, arguments={"demosaic": source_arguments["demosaic"]} | config.arguments)
    arguments = {name: value for name, value in config.arguments.items() if name != "smoothing"} | overrides
    if _should_smooth(recipe, config, resumed_config):
        arguments["smoothing"] = True
    return replace(config, arguments=arguments, use=_derive_inference_config(recipe, config))


def _should_smooth(recipe: RemoverRecipe, config: ModelConfig, resumed_config: ModelConfig | None) -> bool:
    """Return whether the network gets smoothing gates, which it inherits from the weights that the run starts from."""
    if (level_count := len(config.arguments.get("fine", ()))) != SMOOTHING_LEVEL_COUNT:
        if recipe.smoothing:
            raise MoirekitError(
                f"--smoothing requires a network with {SMOOTHING_LEVEL_COUNT} fine levels, such as unet or "
                f"fc3dnet-fast, got {level_count}"
            )
        return False
    # A checkpoint takes precedence, because an upgrade can add the gates to the bundled model that `init` names.
    init = recipe.settings.init
    sources = [resumed_config] if resumed_config else [config, load_model(init).config if init else config]
    return recipe.smoothing or any(source.arguments.get("smoothing") for source in sources)


def _derive_inference_config(recipe: RemoverRecipe, config: ModelConfig) -> InferenceConfig:
    """Derive how the trained model must be run from its training data.

    A model that is trained on simulated screens, or initialized from such a model, requires the detector.

    Only the simulators preserve color and exposure. With any other source, a second pass would apply the learned color
    correction twice, and the correction requires global pooling.
    """
    sources = set(recipe.mixture.resolve_sources())
    initial_config = load_model(recipe.settings.init).config.use if recipe.settings.init else InferenceConfig()
    (subject,) = recipe.mixture.get_subjects() or {initial_config.subject}
    is_simulated_only = recipe.mixture.is_simulated_only
    pool_size = min(recipe.crop, _MAX_POOL_SIZE) if is_simulated_only and config.network == "fc3dnet" else 0
    stages = get_simulator_stages(subject)
    preprocessing = SUBJECTS[subject].preprocessing if subject in SUBJECTS else Preprocessing.NONE
    return replace(
        initial_config,
        subject=subject,
        finder=Stage.DETECTION in stages and (initial_config.finder or "simulated" in sources),
        second_pass=_SECOND_PASS_DOWNSCALE if is_simulated_only and Stage.WIDE_BAND_REMOVAL in stages else 0,
        pitch=MAX_HALFTONE_PITCH if preprocessing is Preprocessing.HALFTONE_PITCH else 0,
        mosaic=preprocessing is Preprocessing.BAYER_ALIGNMENT and (is_simulated_only or initial_config.mosaic),
        cascade=initial_config.cascade or bool(recipe.demosaicer_source and "demosaic" in config.arguments),
        pool=initial_config.pool if recipe.demosaicer else pool_size,
    )


def _create_loss(recipe: RemoverRecipe, device: torch.device) -> Callable[[list[Tensor], Tensor], Tensor]:
    if bundled_loss := _BUNDLED_LOSSES.get(recipe.loss):
        return bundled_loss
    vgg = VggLoss(["relu3_3"], recipe.vgg_weights).to(device) if recipe.loss == "l1-vgg" else None

    def compute_single_scale_loss(images: Tensor, targets: Tensor) -> Tensor:
        if recipe.loss == "edges":
            return compute_edge_loss(images, targets)
        return F.l1_loss(images.float(), targets) + (vgg(images, targets) if vgg else 0)

    return lambda outputs, targets: compute_multiscale_loss(compute_single_scale_loss, outputs, targets)


def _copy_demosaicer(source: Model, network: Remover) -> None:
    """Copy the demosaicer's weights from `source`, if the architecture of `network` supports one."""
    source_network = source.network
    if isinstance(network, StagedRemover) and isinstance(source_network, StagedRemover):
        assert network.demosaicer and source_network.demosaicer
        network.demosaicer.load_state_dict(source_network.demosaicer.state_dict())


def _freeze_untrained_modules(recipe: RemoverRecipe, network: Remover) -> Demosaicer | None:
    """Freeze either the demosaicer or the rest of the network. Return the demosaicer if it is trained."""
    demosaicer = get_demosaicer(network)
    if recipe.demosaicer and not demosaicer:
        raise MoirekitError("this preset trains a demosaicer, which the network lacks; use fc3dnet-mosaic")
    if demosaicer:
        network.requires_grad_(not recipe.demosaicer)
        demosaicer.requires_grad_(recipe.demosaicer)
    return demosaicer if recipe.demosaicer else None


class RemoverTask(Task):
    """Trains a remover, or only its demosaicer, on (degraded, target) pairs."""

    def __init__(self, recipe: RemoverRecipe, device: torch.device, resumed_config: ModelConfig | None = None) -> None:
        self.recipe, self.device, self.inputs = recipe, device, recipe.get_identity_inputs()
        self.config = resolve_model_config(recipe, resumed_config)
        network = self.config.build(Remover)
        crop_sizes = [crop_size for crop_size in (recipe.crop, recipe.final_crop) if crop_size]
        multiple = network.tiling_requirements.multiple
        teacher = load_model(recipe.teacher, "remover").get_network(device) if recipe.teacher else None
        if teacher:
            multiple = lcm(multiple, teacher.tiling_requirements.multiple)
        if any(crop_size % multiple for crop_size in crop_sizes):
            raise MoirekitError(
                f"--crop and --final-crop must be a multiple of {multiple} for this network, got "
                f"{' and '.join(map(str, crop_sizes))}"
            )
        if recipe.demosaicer_source:
            _copy_demosaicer(load_model(recipe.demosaicer_source, "remover"), network)
        self.network = network.to(device)
        self.demosaicer = _freeze_untrained_modules(recipe, network)
        self.compute_loss = _create_loss(recipe, device)
        # Open the final crop's source too, so that undersized pairs are rejected before training starts.
        self.sources = [
            open_mixture(recipe.mixture, crop_size, device, recipe.settings.seed, teacher) for crop_size in crop_sizes
        ]
        self.epoch = self.sources[0].epoch_size
        if recipe.final_crop and not self.epoch:
            raise MoirekitError(
                "--final-crop requires epochs, but this source has no epochs; give one size with --crop"
            )
        self.validation_pairs = self._load_validation_pairs()
        crop_description = ", then ".join(map(str, crop_sizes))
        self.data = f"{self.sources[0].description} Crops of {crop_description} pixels; loss `{recipe.loss}`."

    def load_initial_weights(self, model: Model) -> None:
        """Copy the weights of `model`, which may lack the modules of `_OPTIONAL_MODULES`."""
        weights, initial_weights = self.network.state_dict(), model.network.state_dict()
        optional_weights = {name: value for name, value in weights.items() if name.startswith(_OPTIONAL_MODULES)}
        self.network.load_state_dict(optional_weights | initial_weights)

    def _load_validation_pairs(self) -> Tensor | None:
        recipe = self.recipe
        if not recipe.held_out:
            return None
        # Imported on use: training from a pack does not require libvips.
        from ...data.real_pairs import load_validation_pairs

        return load_validation_pairs(recipe.held_out, recipe.mixture.options.get("pairs"), recipe.crop, self.device)

    def batch(self, count: int, seed: int, start_index: int) -> Batch:
        is_final_phase = start_index >= FINAL_CROP_CYCLE * self.recipe.settings.cycle * (self.epoch or 0)
        return _split_pairs(self.sources[-1 if is_final_phase else 0].sample_batch(count, seed, start_index))

    def losses(self, batch: Batch, progress_fraction: Tensor) -> dict[str, Tensor]:
        degraded, targets = batch[:2]
        if self.recipe.demosaicer_source:
            degraded = self._substitute_demosaiced_inputs(degraded, targets)
        outputs = self._run_network(degraded, targets)
        # Only the main loss uses a teacher's soft targets, so that the student does not learn to erase what it erases.
        loss = self.compute_loss(outputs, batch[-1])
        if self.recipe.detail_weight:
            loss = loss + self.recipe.detail_weight * compute_detail_loss(outputs[0], targets)
        return {"loss": loss, "gain dB": _compute_psnr_gain(degraded, outputs[0].detach(), targets)}

    def compute_validation_metrics(self) -> dict[str, float]:
        if self.validation_pairs is None:
            with torch.autocast(self.device.type, enabled=False):
                self.validation_pairs = generate_validation_pairs(
                    self.config.use.subject, self.recipe.crop, self.device
                )
        pairs = (_split_pairs(pair) for pair in self.validation_pairs.split(1))
        return {
            "gain dB": fmean(
                _compute_psnr_gain(degraded, self._run_network(degraded, target)[0], target).item()
                for degraded, target in pairs
            )
        }

    def render_previews(self, batch: Batch) -> list[Tensor]:
        degraded, targets = batch[:2]
        return [degraded, self._run_network(degraded, targets)[0], targets]

    @torch.no_grad()
    def _substitute_demosaiced_inputs(self, degraded: Tensor, targets: Tensor) -> Tensor:
        """Replace some inputs with the demosaicer's output, which the network also receives at inference."""
        count = len(degraded) // _DEMOSAICED_INPUT_INTERVAL
        if not (count and isinstance(self.network, StagedRemover) and self.network.demosaicer):
            return degraded
        (demosaiced,) = self.network.demosaicer(targets[:count], gated=False)
        inputs = torch.cat([demosaiced.float().clamp(0, 1), degraded[count:]])
        return inputs.contiguous(memory_format=torch.channels_last)

    def _run_network(self, degraded: Tensor, targets: Tensor) -> list[Tensor]:
        """Return the multi-scale outputs. A demosaicer reads one channel per pixel, so its input is the target."""
        return self.demosaicer(targets, gated=False) if self.demosaicer else self.network(degraded)


def _split_pairs(pairs: Tensor) -> Batch:
    return tuple(images.contiguous(memory_format=torch.channels_last) for images in pairs.split(3, 1))


def _compute_psnr_gain(degraded: Tensor, results: Tensor, targets: Tensor) -> Tensor:
    input_mse, output_mse = (F.mse_loss(images.float(), targets) + 1e-10 for images in (degraded, results))
    return 10 * (input_mse / output_mse).log10()
