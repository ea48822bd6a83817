"""Models: descriptors, serialization, the bundled models and the Hugging Face Hub."""

from .descriptor import InferenceConfig, Model, ModelConfig, ModelSource
from .loader import load_model
from .serialization import save_model

__all__ = ["Model", "ModelConfig", "ModelSource", "InferenceConfig", "load_model", "save_model"]
