"""Regress any column on smooth functions of the instruments and the controls."""

from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.outcomes.process.basis import Basis
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer
from pyro_cocoiv.regression.linalg import Array, standardized

_CAUTION = 4.0
# No row counts for more than about four, however quiet its neighbours are.
_NOISE_FLOOR = 0.3


@dataclass(frozen=True)
class Context:
    """The functions, in a block for each line and each curve."""

    design: SamplingDesign
    features: Features

    @classmethod
    def of(cls, basis: Basis, inputs: Array, design: SamplingDesign) -> "Context":
        """The factors of all but the first axis of a ``basis``."""
        offered = basis.pieces[1:] > 1
        values = standardized(basis.factors(inputs)[1:][offered].T)
        widths = np.unique(basis.pieces[1:][offered], return_counts=True)[1]
        return cls(design, Features.of(Layer(design, (values[:, :0],)), values, widths.tolist()))

    def smoother(self, targets: Array) -> Layer:
        """The Gaussian layer with the scales that these ``targets`` (n, any) have evidence for."""
        empty = Layer(self.design, (self.features.values[:, :0],))
        variances = self.features.variances(empty, self.design.within(targets), _CAUTION)
        return empty.shrunk(self.features.scaled(variances))

    def fit(self, smoother: Layer, targets: Array) -> Array:
        """What a :meth:`smoother` predicts of ``targets`` (n, any), less their means."""
        within = self.design.within(targets)
        return (within - smoother.residual(within)) / self.design.root[:, None]

    def variance(self, residuals: Array) -> Array | None:
        """Each row's variance (n,) over the mean one. None if the evidence finds them all alike."""
        squares, variance = (residuals / (residuals.std() or 1)) ** 2, np.ones(len(residuals))
        for _ in range(4):
            # Fisher's scoring for a log variance, in which no one outlier counts for much.
            working = (np.log(variance) + (squares / variance).clip(max=12) - 1)[:, None]
            smoother = self.smoother(working)
            if not smoother.priors:
                return None
            variance = np.exp(self.fit(smoother, working)[:, 0].clip(-5, 5))
            variance *= np.mean(squares / variance)
        return variance / variance.mean()

    def by_precision(self, variance: Array | None) -> SamplingDesign:
        """The design with less weight on the rows whose ``variance`` is larger."""
        if variance is None:
            return self.design
        precision = 1 / (_NOISE_FLOOR + variance)
        return self.design.reweighted(precision / self.design.mean(precision))
