"""The architectures that a model directory can name. A new one subclasses `base.Network` and is listed here."""

from .base import Network
from .demosaic import Demosaicer
from .detector import ScreenDetector
from .esdnet import ESDNet
from .fc3dnet import FC3DNet
from .generator import Generator
from .mbcnn import MBCNN
from .trn import ToneRefiner
from .unet import GatedUNet

NETWORKS: dict[str, type[Network]] = {
    "fc3dnet": FC3DNet,
    "unet": GatedUNet,
    "esdnet": ESDNet,
    "mbcnn": MBCNN,
    "demosaicer": Demosaicer,
    "finder": ScreenDetector,
    "trn": ToneRefiner,
    "generator": Generator,
}
