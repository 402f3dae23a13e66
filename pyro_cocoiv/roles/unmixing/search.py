"""Find the independent directions, and put them first among a table's latents."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, Indices, whitener
from pyro_cocoiv.roles.unmixing.independence import Independence, independence
from pyro_cocoiv.roles.unmixing.shape import Shape, settled
from pyro_cocoiv.roles.unmixing.subspace import Subspace, signal_subspace

_ICA_ROWS = 20_000
# A latent is clearly not Gaussian if, beyond chance, that fixes its direction to this many radians.
_ANGLE = 0.1
# In Gaussian rows the search finds about this much information for each latent, and seldom two
# latents' worth more.
_CHANCE = 100
# Two searches that end this close have found one latent.
_SAME = 0.3
# A Z of which the columns explain less than this share is no linear map of them.
_LINEAR = 0.9


@dataclass(frozen=True)
class Unmixing(Subspace):
    """A linear map from ``d`` to latents of variance one. The first ``candidates`` are independent.

    Attributes
    ----------
    non_gaussianity
        By latent: the information about its direction, which a Gaussian has only by chance.
    dependence
        Its squared correlations with the others' curves and products, beyond chance. NaN if it
        is too near a Gaussian to be tested.
    inflation
        The factor on the variance of its direction, for slight dependence and unfinished training.
    lost
        How many candidates of the start the trained Z no longer holds.
    """

    candidates: int
    non_gaussianity: Array
    dependence: Array
    inflation: Array
    lost: int

    @property
    def surest_first(self) -> Indices:
        """The latents' positions, with the candidates in order of how well they are known."""
        order = np.argsort(-self.non_gaussianity[: self.candidates], kind="stable")
        return np.append(order, np.arange(self.candidates, self.count))

    @property
    def count(self) -> int:
        """The number of latents."""
        return self.weights.shape[1]


def unmix(study: Study) -> Unmixing:
    """The map that training starts from.

    FastICA's directions are refined by Newton's method, and admitted if they are non-Gaussian
    and independent of the rest. That repeats in their orthogonal complement until none is new.
    """
    space = _Space(study, signal_subspace(study))
    admitted: list[Array] = []
    while True:
        known, starts = len(admitted), space.components(admitted)
        hopeful = (
            start for start in starts if space.shape(start).non_gaussianity > space.least / 4
        )
        ends = [settled(start, space.coordinates, study.design) for start in hopeful]
        # The surest come first, or a search that stalled on its way to a latent would stand for it.
        for direction in sorted(ends, key=lambda end: -space.shape(end).non_gaussianity):
            admitted += [direction] * space.admits(direction, admitted)
        if len(admitted) == known:
            return space.arranged(admitted, starts, lost=0)


def learned_unmixing(study: Study, start: Unmixing, z: Array) -> Unmixing:
    """The map from ``d`` to the guide's ``z`` (rows, candidates), tested as in ``unmix``."""
    space, design = _Space(study, start), study.design
    admitted: list[Array] = []
    for latent in design.demeaned(z).T:
        direction = design.mean(space.coordinates * latent[:, None])
        if direction @ direction > _LINEAR * design.mean(latent**2) + 1e-12:
            direction /= np.linalg.norm(direction)
            admitted += [direction] * space.admits(direction, admitted)
    others = np.roll(np.linalg.inv(space.whitening).T, -start.candidates, axis=0)
    return space.arranged(admitted, list(others), lost=start.candidates - len(admitted))


class _Space:
    """A study's rows in whitened coordinates, in which a latent is a unit vector."""

    def __init__(self, study: Study, subspace: Subspace) -> None:
        self.study, self.subspace, self.design = study, subspace, study.design
        values = subspace(study.d)
        self.whitening = whitener((values.T * self.design.root**2) @ values / study.rows)
        self.coordinates, width = values @ self.whitening, self.whitening.shape[1]
        held = study.d[:, study.schema.features(study.controls)]
        self._controls = self.design.basis(held) / self.design.root[:, None]
        self.least = _CHANCE * (width + 2) + max(1, width - 1) / _ANGLE**2

    def shape(self, direction: Array) -> Shape:
        return Shape(self.coordinates @ direction, self.design)

    def components(self, known: Sequence[Array]) -> list[Array]:
        """FastICA's orthogonal directions among those that ``known`` leaves."""
        from sklearn.decomposition import FastICA
        from sklearn.exceptions import ConvergenceWarning

        left = null_space(np.reshape(known, (-1, len(self.whitening))))
        if left.shape[1] < 2:
            return list(left.T)
        rows = self.coordinates[:: self.study.rows // _ICA_ROWS + 1]
        with warnings.catch_warnings():
            # Gaussian directions never converge, and need not.
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = FastICA(whiten=False, max_iter=60, random_state=0).fit(rows @ left)
        return list(fitted.components_ @ left.T)

    def admits(self, direction: Array, known: Sequence[Array]) -> bool:
        """Whether it is new, clearly not Gaussian, and independent of the rest."""
        if any(abs(direction @ other) > _SAME for other in known):
            return False
        test = self._test(direction, self.shape(direction))
        return test is not None and test.holds

    def arranged(self, admitted: Sequence[Array], others: Sequence[Array], lost: int) -> Unmixing:
        """The ``admitted`` directions, and then enough ``others``, made orthogonal to them."""
        rest: list[Array] = []
        for other in others:
            left = null_space(np.reshape([*admitted, *rest], (-1, len(other))))
            if (size := np.linalg.norm(other @ left)) > 1e-6:
                rest.append(left @ (other @ left) / size)
        directions = np.array([*self._by_strength(admitted), *self._by_strength(rest)]).T
        change = self.whitening @ directions
        denoising = np.asarray(np.linalg.solve(change, self.subspace.denoising @ change), float)
        space = self.subspace.center, self.subspace.weights @ change, denoising
        shapes, dependence, inflation = np.array([self._measures(unit) for unit in directions.T]).T
        return Unmixing(*space, len(admitted), shapes, dependence, inflation, lost)

    def _by_strength(self, directions: Sequence[Array]) -> list[Array]:
        """Signed to raise the treatment, and ordered by how much."""
        slopes = self.design.mean(self.coordinates * self.study.x[:, None])
        signed = (unit * np.copysign(1, unit @ slopes) for unit in directions)
        return sorted(signed, key=lambda unit: -unit @ slopes)

    def _test(self, direction: Array, shape: Shape) -> Independence | None:
        if shape.non_gaussianity < self.least:
            return None
        return independence(shape, self.coordinates @ null_space(direction[None]), self._controls)

    def _measures(self, direction: Array) -> tuple[float, float, float]:
        shape = self.shape(direction)
        if (test := self._test(direction, shape)) is None:
            return shape.non_gaussianity, np.nan, 1.0
        # The root of the score equation is efficient, so the distance to it adds to the variance.
        step, others = shape.step(self.coordinates), max(1, len(direction) - 1)
        astray = step @ step * self.study.rows / others / (1 + self.design.mean(shape.pull**2))
        return shape.non_gaussianity, test.dependence, test.overdispersion + astray
