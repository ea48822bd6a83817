"""Specifications of a remover's data sources and their mixture. Does not import torch.

Checkpoints store the field names, and the class names `Real`, `Simulated`, `Shooting` and `Blended`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from ...core.errors import MoirekitError
from .degradations.weights import CONTENT_WEIGHTS, FabricWeights, PrintWeights, ScreenWeights, SimulatorWeights
from .layouts import LayoutName

BlendName = Literal["mix", "multiply", "grain-merge"]


@dataclass(frozen=True)
class Real:
    """Real image pairs in a directory."""

    pairs: Path | None = None
    layout: LayoutName = "auto"


@dataclass(frozen=True)
class SyntheticSpec:
    """Moiré that is synthesized on clean images."""

    pictures: Path | None = None
    bank_size: int = 1024
    bank_side: int | None = None
    reuse: int | None = None
    content_weights: Mapping[str, float] = field(default_factory=CONTENT_WEIGHTS.copy)


@dataclass(frozen=True)
class Simulated(SyntheticSpec):
    """The simulator of one subject."""

    subject: str = "screen"
    weights: SimulatorWeights = field(default_factory=ScreenWeights)
    """Of the class that belongs to `subject`."""


@dataclass(frozen=True)
class PaperSynthesisSpec(SyntheticSpec):
    """A published synthesis method, which does not augment its clean images."""

    crops: Literal["bank", "native", "targets"] = "bank"
    """The source of clean crops: a bank, the directory's images at native resolution, or the real pairs' targets."""


@dataclass(frozen=True)
class Shooting(PaperSynthesisSpec):
    """The Shooting baseline."""


@dataclass(frozen=True)
class Blended(PaperSynthesisSpec):
    """UniDemoiré's synthesis, or some of its stages. By default, patterns are the physical engine's."""

    blend: BlendName = "mix"
    generator: str | None = None
    tone_model: str | None = None
    patterns: Path | None = None
    pattern_count: int = 512


SourceSpec = Real | Simulated | Shooting | Blended

SOURCE_SPECS: dict[str, SourceSpec] = {
    "real": Real(),
    "simulated": Simulated(),
    "print": Simulated(subject="print", weights=PrintWeights()),
    "fabric": Simulated(subject="fabric", weights=FabricWeights()),
    "unidemoire": Blended(generator="generator", tone_model="tone"),
    "unidemoire-no-generator": Blended(tone_model="tone"),
    "unidemoire-no-tone": Blended(generator="generator"),
    "unidemoire-blend-only": Blended(),
    "multiply": Blended(blend="multiply"),
    "shooting": Shooting(),
}
_INPUT_OPTIONS = ("pairs", "pictures", "patterns", "blend", "generator", "tone_model")
"""Options that are rejected if no source uses them."""


@dataclass(frozen=True)
class Mixture:
    """A weighted mixture of sources.

    `weights` is keyed by the names in `SOURCE_SPECS`. Each entry of `options` applies to the sources that have a field
    of that name.
    """

    weights: Mapping[str, float]
    options: Mapping[str, Any] = field(default_factory=dict)
    with_real: bool = False
    """UniDemoiré's cross-dataset setup: add equally many real pairs, whose targets the other sources degrade."""

    def resolve_sources(self) -> dict[str, tuple[float, SourceSpec]]:
        """Return each source's weight and specification, by name."""
        weights = {"real": sum(self.weights.values()), **self.weights} if self.with_real else self.weights
        return {
            name: (weight, replace(SOURCE_SPECS[name], **self._get_source_options(name)))
            for name, weight in weights.items()
        }

    def get_subjects(self) -> set[str]:
        """Return the subjects of the mixture's simulators."""
        return {spec.subject for _, spec in self.resolve_sources().values() if isinstance(spec, Simulated)}

    @property
    def is_simulated_only(self) -> bool:
        """Whether every source is a simulator."""
        return all(isinstance(spec, Simulated) for _, spec in self.resolve_sources().values())

    @property
    def per_image(self) -> int:
        """The number of samples drawn for each one requested."""
        return 2 if self.with_real and "real" not in self.weights else 1

    def find_unused_options(self) -> list[str]:
        """Return the input options that are set but that no source uses."""
        used_options = {
            option
            for name in self.resolve_sources()
            for option, value in self._get_source_options(name).items()
            if value
        }
        return [option for option in _INPUT_OPTIONS if option in self.options and option not in used_options]

    def validate_options(self) -> None:
        """Raise `MoirekitError` if a source lacks its data, an option is unused, or subjects are mixed."""
        for option in self.find_unused_options():
            raise MoirekitError(
                f"the source {' and '.join(self.weights)} would not use --{option.replace('_', '-')}; "
                "leave it out, or choose another --source or --preset"
            )
        if len(self.get_subjects()) > 1:
            raise MoirekitError(
                f"a remover has one subject, so {' and '.join(sorted(self.get_subjects()))} can't be mixed"
            )
        for _, spec in self.resolve_sources().values():
            if isinstance(spec, Real) and not spec.pairs:
                raise MoirekitError("this recipe learns from real pairs; give their directory with --pairs")
            if isinstance(spec, SyntheticSpec) and not (
                spec.pictures or (isinstance(spec, PaperSynthesisSpec) and self.with_real)
            ):
                raise MoirekitError(
                    "--pictures is required: a directory of clean images, or the output of `moirekit pictures`"
                )

    def _get_source_options(self, name: str) -> dict[str, Any]:
        spec, options = SOURCE_SPECS[name], dict(self.options)
        used_options = {each.name for each in fields(spec)}
        if isinstance(spec, PaperSynthesisSpec) and self.with_real:
            used_options, options = used_options - {"pictures"}, options | {"crops": "targets"}
        if isinstance(spec, Blended):  # An option can replace a stage's model, but cannot enable a stage.
            used_options -= {stage for stage in ("generator", "tone_model") if not getattr(spec, stage)}
            options |= {"generator": None} if "patterns" in options else {}
        return {option: value for option, value in options.items() if option in used_options}
