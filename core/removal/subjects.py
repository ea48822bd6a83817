"""The registry of subjects: what each value of the `subject` parameter runs. This module does not import torch."""

from dataclasses import dataclass
from enum import Enum, Flag, auto


class Stage(Flag):
    """The optional stages of `RemovalPipeline`, in execution order."""

    DETECTION = auto()
    RESTORATION = auto()
    WIDE_BAND_REMOVAL = auto()
    CHROMA_BAND_REMOVAL = auto()
    DEFLICKER = auto()
    TEMPORAL_SMOOTHING = auto()


class Preprocessing(Enum):
    """How an image is normalized before restoration."""

    NONE = auto()
    HALFTONE_PITCH = auto()
    BAYER_ALIGNMENT = auto()


@dataclass(frozen=True)
class Subject:
    """A kind of input, and how it is processed.

    Training derives a new model's `InferenceConfig` from `stages` and `preprocessing`. At inference that stored
    configuration takes precedence, because it describes what the weights were trained for.

    Attributes:
        label: The text that a dialog shows.
        description: A clause for help texts, which follows the subject's name.
        default_model: The name of the bundled remover, or None if no network runs.
        simulator: The key of the training simulator, which a model stores as `use.subject`.
        stages: The stages that may run.
        preprocessing: The normalization that precedes restoration.
        cpu_video_model: The name of a faster bundled remover, which replaces `default_model` for a video on a CPU.
    """

    label: str
    description: str
    default_model: str | None
    simulator: str | None
    stages: Stage
    preprocessing: Preprocessing = Preprocessing.NONE
    cpu_video_model: str | None = None

    @property
    def requires_video(self) -> bool:
        """Whether only temporal stages run, so that a single image cannot be processed."""
        return Stage.RESTORATION not in self.stages


_REMOVER_STAGES = Stage.RESTORATION | Stage.TEMPORAL_SMOOTHING
_SCREEN_STAGES = _REMOVER_STAGES | Stage.WIDE_BAND_REMOVAL | Stage.CHROMA_BAND_REMOVAL | Stage.DEFLICKER

DEFAULT_SUBJECT = "auto"
# Append new entries: GIMP 2.10 stores the choice by index.
SUBJECTS = {
    "auto": Subject(
        label="Screens that it finds",
        description="detects screens and leaves the rest unchanged",
        default_model="fc3dnet-fast",
        simulator="screen",
        stages=Stage.DETECTION | _SCREEN_STAGES,
        cpu_video_model="unet",
    ),
    "screen": Subject(
        label="All of it is a screen",
        description="treats the whole image as a screen",
        default_model="fc3dnet-fast",
        simulator="screen",
        stages=_SCREEN_STAGES,
        cpu_video_model="unet",
    ),
    "print": Subject(
        label="Printed dots",
        description="removes the halftone dots of a scanned page",
        default_model="print",
        simulator="print",
        stages=_REMOVER_STAGES,
        preprocessing=Preprocessing.HALFTONE_PITCH,
    ),
    "fabric": Subject(
        label="Cloth, hair or roofs",
        description="removes false color and bands from cloth, hair or roofs",
        default_model="fabric-unet",
        simulator="fabric",
        stages=_REMOVER_STAGES,
        preprocessing=Preprocessing.BAYER_ALIGNMENT,
    ),
    "flicker": Subject(
        label="Flicker",
        description="removes only the flicker and rolling bands of lamps and LED walls from a video",
        default_model=None,
        simulator=None,
        stages=Stage.DEFLICKER,
    ),
}


def get_simulator_stages(simulator: str) -> Stage:
    """Return the stages that can run with a remover trained on `simulator`, which may be a user's own key."""
    stages = _REMOVER_STAGES
    for subject in SUBJECTS.values():
        if subject.simulator == simulator:
            stages |= subject.stages
    return stages
