"""The effects that the role posterior weighs, as cells of equal width in u = arsinh k.

k is the bias of OLS. On that scale a column's estimate has a standard error of about 1/√F,
whatever the effect is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from pyro_cocoiv.regression.linalg import Array

# A bias of sinh 4 is a correlation of 0.9993 between the two equations' errors.
_REACH = 4.0
_FEWEST_CELLS, _MOST_CELLS = 256, 8192
# Cells times columns, which bounds the memory.
_MOST_VALUES = 2**21


@dataclass(frozen=True)
class Grid:
    """So many ``cells``. The two ends meet, as the two tails of a weak column's estimate do."""

    cells: int

    @classmethod
    def resolving(cls, strengths: Array) -> "Grid":
        """The grid whose cells are at most a standard error of all these instruments together."""
        wanted = min(1 + 2 * _REACH * np.sqrt(strengths.sum()), _MOST_VALUES / (len(strengths) + 1))
        return cls(int(np.clip(2 ** np.ceil(np.log2(wanted)), _FEWEST_CELLS, _MOST_CELLS)))

    @property
    def step(self) -> float:
        """The width of a cell."""
        return 2 * _REACH / self.cells

    def at(self, places: Array) -> Array:
        """u at these distances from the start, in cells."""
        return places * self.step - _REACH

    @cached_property
    def bias(self) -> Array:
        """k in the middle of each cell."""
        return np.sinh(self.at(np.arange(0.5, self.cells, dtype=float)))

    @cached_property
    def prior(self) -> Array:
        """The probability of each cell, for the effect and for an unrelated column alike.

        The bias is Cauchy, so every direction is as likely as another.
        """
        density = 1 / np.hypot(1, self.bias)
        return density / density.sum()

    def blurred(self, values: Array, shifts: Array, spreads: Array) -> Array:
        """The mean of ``values`` (rows, cells) at u plus each normal (normals, rows, cells)."""
        waves = np.pi / _REACH * np.arange(self.cells // 2 + 1)
        kernels = np.exp(1j * np.outer(shifts, waves) - 0.5 * np.outer(spreads, waves) ** 2)
        return fft.irfft(kernels[:, None] * fft.rfft(values), self.cells).clip(min=0)
