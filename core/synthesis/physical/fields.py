"""Smooth functions over the frame, sampled at Chebyshev nodes and interpolated to pixels by two matrix products.

Phases reach thousands of radians, and must agree between sizes, windows and devices. They are therefore computed once,
in float64 on the CPU, and the device only evaluates the interpolating polynomial.
"""

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from ..coordinates import FrameWindow

type FloatArray = np.ndarray
type ComplexArray = np.ndarray

NODE_COUNT = 16
"""The number of nodes on each axis."""

_NODES = chebyshev.chebpts1(NODE_COUNT)
_FIT_MATRIX = np.linalg.inv(chebyshev.chebvander(_NODES, NODE_COUNT - 1))
_DERIVATIVE_MATRIX = chebyshev.chebvander(_NODES, NODE_COUNT - 2) @ chebyshev.chebder(_FIT_MATRIX)


class InterpolationNodes:
    """A frame's grid of nodes. `x` and `y` are in half-diagonals from its center, with y pointing down."""

    def __init__(self, window: FrameWindow) -> None:
        self._extent = np.array([window.frame_width, window.frame_height]) / (2 * window.half_diagonal)
        self.x, self.y = np.meshgrid(_NODES * self._extent[0], _NODES * self._extent[1])

    def compute_squared_gradient(self, values: FloatArray) -> FloatArray:
        """Return the squared gradient norm of `values` at the nodes. Both have shape (N, NODE_COUNT, NODE_COUNT)."""
        gradient_x = values @ _DERIVATIVE_MATRIX.T / self._extent[0]
        gradient_y = _DERIVATIVE_MATRIX @ values / self._extent[1]
        return gradient_x**2 + gradient_y**2


def copy_to_device(values: FloatArray, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return `values` as a tensor of `dtype` on `device`. A copy to CUDA is asynchronous."""
    return torch.from_numpy(values).to(dtype).to(device, non_blocking=device.type == "cuda")


class SmoothFields:
    """Polynomial interpolants of N functions over a frame.

    Args:
        values: The functions at the nodes, shape (N, NODE_COUNT, NODE_COUNT).
        window: Gives the frame's size.
        device: The device on which they are evaluated.
    """

    def __init__(self, values: FloatArray, window: FrameWindow, device: torch.device) -> None:
        self._window = window
        self._device = device
        # A host may enable TF32 on CUDA, whose 10-bit mantissa is too coarse for the phases.
        self._dtype = torch.float64 if device.type == "cuda" else torch.float32
        self._bases: dict[tuple[range, float], Tensor] = {}  # Tiles share their rows and columns.
        self._coefficients = copy_to_device(_FIT_MATRIX @ values @ _FIT_MATRIX.T, device, self._dtype)

    def evaluate_cells(self, rows: range, columns: range, cell_size: int = 1) -> Tensor:
        """Evaluate the functions at the centers of a block of cells.

        Args:
            rows: The cells' row indices in the frame.
            columns: The cells' column indices in the frame.
            cell_size: The size of a cell, in pixels.

        Returns:
            float32 values, shape (N, len(rows), len(columns)).
        """
        basis_y = self._get_basis(rows, self._window.frame_height / cell_size)
        basis_x = self._get_basis(columns, self._window.frame_width / cell_size)
        return ((basis_y @ self._coefficients).flatten(0, 1) @ basis_x.T).view(-1, len(rows), len(columns)).float()

    def _get_basis(self, cells: range, cell_count: float) -> Tensor:
        if (cells, cell_count) not in self._bases:
            self._bases[cells, cell_count] = self._compute_basis(cells, cell_count)
        return self._bases[cells, cell_count]

    def _compute_basis(self, cells: range, cell_count: float) -> Tensor:
        # Clipped because the polynomial diverges outside the frame.
        centers = ((np.arange(cells.start, cells.stop) + 0.5) * (2 / cell_count) - 1).clip(-1, 1)
        return copy_to_device(np.cos(np.arccos(centers)[:, None] * np.arange(NODE_COUNT)), self._device, self._dtype)
