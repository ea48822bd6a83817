"""The remover's training presets. This module must not import torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ...config import TrainingConfig
from ...data.specs import Mixture

LossName = Literal["zero-shot", "colour", "block-color", "l1", "l1-vgg", "edges"]
_IDENTITY_FIELDS = ("loss", "crop", "final_crop", "vgg_weights", "detail_weight", "teacher")


@dataclass(frozen=True)
class RemoverRecipe:
    """The configuration of a remover run. `moirekit train remover --help` documents the fields."""

    settings: TrainingConfig
    mixture: Mixture
    loss: LossName
    crop: int
    final_crop: int | None = None
    """The crop size from cycle `FINAL_CROP_CYCLE` on."""
    network: str | None = None
    """A network preset or model directory, or None for the network of `settings.init`."""
    connection: str | None = None
    fusion: str | None = None
    smoothing: bool = False
    """Whether to add smoothing gates to a network that has none."""
    vgg_weights: Path | None = None
    held_out: Path | None = None
    detail_weight: float = 0
    """The weight of `compute_detail_loss`, which is added to `loss`."""
    teacher: str | None = None
    """A remover to distill: `loss` compares with a blend of its output and the target."""
    demosaicer: bool = False
    """If true, train only the network's demosaicer, on the targets. If false, the demosaicer is frozen."""
    demosaicer_source: str | None = None
    """A model whose demosaicer is copied into the network, unless `settings.init` has its own."""

    def get_identity_inputs(self) -> dict[str, Any]:
        """Return the stored values, besides `settings` and the network, that must match on resume."""
        sources = self.mixture.resolve_sources()
        total_weight = sum(weight for weight, _ in sources.values())
        return {
            "mixture": [[name, round(weight / total_weight, 6)] for name, (weight, _) in sources.items()],
            "kind of source": sorted({type(spec).__name__ for _, spec in sources.values()}),
            **{name: spec for name, (_, spec) in sources.items()},
            **{name: getattr(self, name) for name in _IDENTITY_FIELDS},
            **({"demosaicer": True} if self.demosaicer else {}),
        }


_REAL_MIXTURE = Mixture({"real": 1})
FINAL_CROP_CYCLE = 3

_ADAM_CONFIG = TrainingConfig(clip=None, ema=0, schedule="restarts")
# The paper specifies neither crop nor batch size. The final values here are ESDNet's, whose loss it also uses.
_FC3DNET_RECIPE = RemoverRecipe(
    replace(_ADAM_CONFIG, batch=2, cycle=20, plateau_from=FINAL_CROP_CYCLE),
    mixture=_REAL_MIXTURE,
    loss="l1-vgg",
    crop=384,
    final_crop=768,
    network="fc3dnet",
)
_ZERO_SHOT_RECIPE = RemoverRecipe(
    replace(_ADAM_CONFIG, batch=4, learning_rate=1e-4, epochs=50, seed=123),
    mixture=Mixture({"unidemoire": 1}, {"crops": "native", "reuse": 1}),
    loss="l1-vgg",
    crop=384,
    network="esdnet-l",
)
_CROSS_DATASET_RECIPE = replace(
    _ZERO_SHOT_RECIPE,
    settings=replace(_ZERO_SHOT_RECIPE.settings, epochs=150),
    mixture=Mixture({"unidemoire": 1}, with_real=True),
)
_UNIDEMOIRE_RECIPES = {
    "unidemoire-zero-shot": _ZERO_SHOT_RECIPE,
    "unidemoire-cross": _CROSS_DATASET_RECIPE,
    "unidemoire-cross-tip2018": replace(
        _CROSS_DATASET_RECIPE, settings=replace(_CROSS_DATASET_RECIPE.settings, epochs=70, batch=8), crop=256
    ),
}

_MUON_CONFIG = TrainingConfig(
    minutes=30, batch=16, optimiser="muon", learning_rate=2e-3, betas=(0.9, 0.99), weight_decay=0.1
)
_SMALL_BANK_OPTIONS = {"bank_size": 4096, "bank_side": 256}
_PRINT_RECIPE = RemoverRecipe(
    replace(_MUON_CONFIG, init="fc3dnet-fast", learning_rate=1e-3, weight_decay=0.05),
    mixture=Mixture({"print": 1}, _SMALL_BANK_OPTIONS),
    loss="zero-shot",
    crop=96,
    network="fc3dnet-blurs",
)
_FABRIC_RECIPE = RemoverRecipe(
    replace(_MUON_CONFIG, weight_decay=0.05),
    mixture=Mixture({"fabric": 1}, {"reuse": 6}),
    loss="block-color",
    crop=384,
    network="unet",
    detail_weight=0.1,
    demosaicer_source="fabric",
)

DEFAULT_RECIPE = "fc3dnet-fast"
REMOVER_RECIPES = {
    DEFAULT_RECIPE: RemoverRecipe(
        _MUON_CONFIG,
        mixture=Mixture({"simulated": 1}),
        loss="zero-shot",
        crop=256,
        network="fc3dnet-fast",
    ),
    "print": _PRINT_RECIPE,
    "fabric": _FABRIC_RECIPE,
    "demosaicer": RemoverRecipe(
        replace(_MUON_CONFIG, init="fabric", learning_rate=4e-3, weight_decay=0.02),
        mixture=Mixture({"fabric": 1}, _SMALL_BANK_OPTIONS | {"reuse": 12}),
        loss="colour",
        crop=64,
        demosaicer=True,
    ),
    "fine-tune": RemoverRecipe(
        TrainingConfig(minutes=10, init="fc3dnet-fast", optimiser="muon", learning_rate=3e-4, betas=(0.9, 0.99)),
        mixture=_REAL_MIXTURE,
        loss="l1",
        crop=256,
    ),
    "fc3dnet": _FC3DNET_RECIPE,
    "fc3dnet-fhdmi": replace(_FC3DNET_RECIPE, final_crop=512),
    "fc3dnet-tip2018": replace(_FC3DNET_RECIPE, crop=192, final_crop=256),
    "fc3dnet-unet": replace(_FC3DNET_RECIPE, connection="skip"),
    "fc3dnet-cbam": replace(_FC3DNET_RECIPE, fusion="cbam"),
    "fc3dnet-unet-cbam": replace(_FC3DNET_RECIPE, connection="skip", fusion="cbam"),
    "esdnet": RemoverRecipe(
        replace(_ADAM_CONFIG, batch=2, epochs=150), mixture=_REAL_MIXTURE, loss="l1-vgg", crop=768, network="esdnet"
    ),
    **_UNIDEMOIRE_RECIPES,
    **{
        f"{name}-mbcnn": replace(
            recipe, settings=replace(recipe.settings, schedule="constant"), network="mbcnn", loss="edges"
        )
        for name, recipe in _UNIDEMOIRE_RECIPES.items()
    },
}

_SCREEN_RECIPE = REMOVER_RECIPES[DEFAULT_RECIPE]
EXPERIMENT_RECIPE = replace(
    _SCREEN_RECIPE, settings=replace(_SCREEN_RECIPE.settings, minutes=None, images=32_000, batch=32), crop=192
)
"""The recipe that `moirekit experiment` trains on every source."""
