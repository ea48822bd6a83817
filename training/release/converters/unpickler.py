"""Loading of a PyTorch checkpoint's tensors without executing pickled code."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._utils import _rebuild_parameter, _rebuild_tensor_v2

from ....core.errors import MoirekitError

_ALLOWED_GLOBALS = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): _rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): _rebuild_parameter,
}


class _InertStub:
    """Replaces every global outside `_ALLOWED_GLOBALS`, and ignores all operations on it."""

    dump_patches = False  # torch's legacy format reads this attribute from module classes.

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any, **__: Any) -> "_InertStub":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on a global, so return a new wrapper instead of torch's own function.
        return partial(_ALLOWED_GLOBALS[module, name]) if (module, name) in _ALLOWED_GLOBALS else _InertStub


_TENSOR_PICKLE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_TensorUnpickler,
    load=lambda file, **options: _TensorUnpickler(file, **options).load(),
)


def _load_checkpoint(path: Path) -> Any:
    # With mmap, the optimizer state that makes up most of a training snapshot is never read.
    load = partial(torch.load, path, map_location="cpu", mmap=zipfile.is_zipfile(path))
    try:
        # Try this first: it rejects TorchScript archives, which the second call would pass to the interpreter.
        return load(weights_only=True)
    except pickle.UnpicklingError:
        return load(weights_only=False, pickle_module=_TENSOR_PICKLE)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a checkpoint's tensors.

    Args:
        path: A bare state dict, or a training snapshot with a `state_dict` entry.

    Returns:
        CPU tensors by key.

    Raises:
        MoirekitError: If the file is missing or corrupt, or contains no state dict.
    """
    if not path.is_file():
        raise MoirekitError(f"{path} is not a file; give a .pth, .tar or .ckpt checkpoint")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = _load_checkpoint(path)
    except PermissionError as error:
        raise MoirekitError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MoirekitError(
            f"{path} is not a PyTorch checkpoint of weights, or is damaged; if it was downloaded, download it again"
        ) from error
    state = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(state, dict):
        raise MoirekitError(f"{path} contains a pickled object, which is never executed; save its state_dict() instead")
    return {key: value.detach() for key, value in state.items() if isinstance(key, str) and isinstance(value, Tensor)}
