"""The error that regressors carry when they come from an estimated linear map."""

from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.regression.linalg import Array, Mask


@dataclass(frozen=True)
class Drift:
    """Each row's influence on the map. The arrays have been through ``SamplingDesign.within``.

    A row tilts a latent towards every other coordinate, which passes that coordinate's effect on
    a target to the latent's coefficient.

    Attributes
    ----------
    latents, pulls
        (rows, candidates): the estimated latents, and the rows' pull on their directions.
    rest, readers
        (rows, others): the other coordinates, and what measures their effects net of noise.
    surer
        (candidates, candidates): whether the second was made uncorrelated with the first.
    spread
        (candidates,): a factor on each one's error.
    """

    latents: Array
    pulls: Array
    rest: Array
    readers: Array
    surer: Mask
    spread: Array

    def scores(self, instruments: Array, targets: Array) -> Array:
        """What the map adds to each row's instrument × error, as (rows, targets · instruments)."""
        rows = len(targets)
        loadings, parts = self.latents.T @ instruments / rows, []
        for target in targets.T:
            effects = target @ self.latents / rows
            # What is made uncorrelated with a latent gets its tilt, and its chance correlation.
            later = (self.latents * effects) @ self.surer.T
            later += (self.rest @ (target @ self.readers / rows))[:, None]
            earlier = (self.pulls * effects) @ self.surer
            tilt = (self.latents - self.pulls) * later + self.latents * earlier
            parts.append((tilt * self.spread) @ loadings)
        return np.hstack(parts)
