"""The trained networks of one image column, as that column's encoding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_cocoiv.data.images import Pictures, Size, place, read_pictures
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.images.guide import ImageGuide
from pyro_cocoiv.images.model import ImageModel
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.training.crossfit import as_tensor
from pyro_cocoiv.training.image_alignment import Alignment
from pyro_cocoiv.training.isolation import isolated

_CHUNK = 512
# Pixels from 0 to 1 and from 0 to 255 are further apart than this.
_OTHER_UNITS = 100


@dataclass(frozen=True)
class PixelScale:
    """Each channel's ``center`` and ``spread`` in the fit's pictures, and their ``peak``.

    That is the mean of the five largest among the pictures' own largest values.
    """

    center: Array
    spread: Array
    peak: float

    @classmethod
    def of(cls, pixels: np.ndarray) -> "PixelScale":
        """Measure ``pixels`` (rows, channels, height, width)."""
        channels = pixels.swapaxes(0, 1)
        center = np.array([channel.mean(dtype=float) for channel in channels])
        spread = np.array([channel.std(dtype=float) for channel in channels])
        peaks = np.maximum(pixels.max(axis=(1, 2, 3)), -pixels.min(axis=(1, 2, 3)).astype(float))
        peak = float(np.sort(peaks)[-MIN_POOLED_ROWS:].mean())
        return cls(center, np.where(spread > 0, spread, 1.0), peak)

    def standardized(self, pixels: np.ndarray, device: torch.device) -> Tensor:
        """The pixels as the networks take them. Grey ones get the fit's channels."""
        return as_tensor((pixels - self.center[:, None, None]) / self.spread[:, None, None], device)


@dataclass(frozen=True)
class ImageNetworks:
    """A model and a guide for each fold, and the maps from their codes to the column's features.

    ``size`` is the height and width of the fit's pictures. ``seed`` gave the rows their folds.
    """

    models: Sequence[ImageModel]
    guides: Sequence[ImageGuide]
    size: Size
    pixel_scale: PixelScale
    alignment: Alignment
    seed: int

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.alignment.inflation)

    @property
    def folds(self) -> int:
        """The number of folds."""
        return len(self.guides)

    def read(self, cells: pd.Series) -> Pictures:
        """A later table's pictures, if they are of the same kind as the fit's."""
        pictures = read_pictures(cells, self.guides[0].resolution, self.size)
        pixels, scale = pictures.pixels, self.pixel_scale
        if pixels.shape[1] not in (1, len(scale.center)):
            row = int(np.ptp(pixels, axis=1).any(axis=(1, 2)).argmax())
            raise InputError(
                f"{place(cells, row)} has {pixels.shape[1]} channels, but those in the fit had "
                f"{len(scale.center)}."
            )
        peak = max(pixels.max(), -pixels.min())
        if peak and not 1 / _OTHER_UNITS < peak / scale.peak < _OTHER_UNITS:
            raise InputError(
                f"The pixels of {cells.name!r} reach {peak:.3g}, but reached {scale.peak:.3g} in "
                "the fit. Give them in the same units."
            )
        return pictures

    def features(self, pictures: Pictures, fold: Indices | None = None) -> Array:
        """The posterior means (rows, width): by each row's ``fold``, or averaged over the folds."""
        means = self._posterior(pictures)[0]
        return means.mean(axis=0) if fold is None else means[fold, np.arange(len(fold))]

    def draws(self, pictures: Pictures, count: int, seed: int) -> Array:
        """Draws (count, rows, width) for new pictures, from each fold's guide in turn.

        A picture seeds its own draws, so they do not depend on the other rows.
        """
        means, scales = self._posterior(pictures)
        turn, alignment = np.arange(count) % self.folds, self.alignment
        maps, draws = alignment.maps[turn] * alignment.inflation, means[turn]
        for row, fingerprint in enumerate(pictures.fingerprints):
            noise = np.random.default_rng([seed, int(fingerprint)]).normal(size=maps.shape[:2])
            draws[:, row] += np.einsum("dc,dcj->dj", noise * scales[turn, row], maps)
        return draws

    def _posterior(self, pictures: Pictures) -> tuple[Array, Array]:
        """The features' means (folds, rows, width), and the codes' scales (folds, rows, code)."""
        device = next(self.models[0].parameters()).device
        with isolated(self.seed, device):
            means, scales = np.stack(
                [code_moments(g, pictures.pixels, self.pixel_scale, device) for g in self.guides], 1
            )
        return (means - self.alignment.centers[:, None]) @ self.alignment.maps, scales


@torch.no_grad()
def code_moments(
    guide: ImageGuide, pixels: np.ndarray, scale: PixelScale, device: torch.device
) -> Array:
    """The guide's means and standard deviations, as (2, rows, code)."""
    chunks = (pixels[start : start + _CHUNK] for start in range(0, len(pixels), _CHUNK))
    posteriors = (guide.code_dist(scale.standardized(chunk, device)) for chunk in chunks)
    moments = [torch.stack([own.mean, own.stddev]) for own in posteriors]
    return torch.cat(moments, dim=1).double().cpu().numpy()
