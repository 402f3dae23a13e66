"""Allele scores: averages of the covariates, which assume that every one is an instrument."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.baselines.candidates import candidates
from pyro_cocoiv.baselines.interface import Baseline
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, standardized


@dataclass(frozen=True)
class WeightedSum:
    """A weighted sum of the covariates. A missing value counts as its column's mean."""

    schema: Schema
    means: Array
    weights: Array

    def __call__(self, d: Array, x: Array | None) -> tuple[Array, Array]:
        values = _filled(candidates(self.schema, d), self.means)
        return values @ self.weights[:, None], d[:, :0]


@dataclass(frozen=True, kw_only=True)
class AlleleScore(Baseline):
    """The scores are defined on raw counts, so by default they depend on the columns' units."""

    standardize: bool = False

    def learn(self, study: Study) -> WeightedSum:
        values = candidates(study.schema, study.d)
        means = np.nanmean(values, axis=0)
        weights = self.weights(_filled(values, means), study.x)
        return WeightedSum(study.schema, means, weights / np.abs(weights).sum())

    @abstractmethod
    def weights(self, values: Array, x: Array) -> Array:
        """Each column's weight, on any scale."""


class UAS(AlleleScore):
    """The unweighted allele score (Burgess and Thompson, 2013): each row's mean."""

    name = "UAS"

    def weights(self, values: Array, x: Array) -> Array:
        return np.ones(values.shape[1])


class WAS(AlleleScore):
    """The weighted allele score (Burgess et al., 2016), with weights corr(column, treatment)."""

    name = "WAS"

    def weights(self, values: Array, x: Array) -> Array:
        return standardized(values).T @ standardized(x)


def _filled(values: Array, means: Array) -> Array:
    return np.where(np.isnan(values), means, values)
