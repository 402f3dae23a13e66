"""Weights under which one binary instrument gives the average effect on all its compliers.

2SLS weights each kind of row by p(1 − p), where p is its chance of having the instrument. Where
effects differ, that average is nobody's. Dividing by p(1 − p) undoes it (Frölich 2007).
"""

from dataclasses import dataclass

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.terms import Split

# No row counts for more than this many rows with the overall chance.
_MAX_WEIGHT = 5.0


@dataclass(frozen=True)
class Compliers:
    """The instrument's place in ``d``, its mean, and the share of rows whose weight is capped."""

    feature: int
    share: float
    capped: float

    @classmethod
    def of(cls, study: Study, feature: int, surprise: Array) -> "Compliers":
        """The weights, given z − p (n,) for the study's rows."""
        z, design = study.d[:, feature], study.design
        share = float(design.mean(z))
        capped = _spread(z - surprise, share) < 1 / _MAX_WEIGHT
        return cls(feature, share, float(design.mean(capped.astype(float))))

    def __call__(self, d: Array, surprise: Array) -> Array:
        """(z − p) / p(1 − p), as (rows, 1), from the rows' z − p of that shape."""
        chance = d[:, [self.feature]] - surprise
        return surprise / _spread(chance, self.share).clip(min=1 / _MAX_WEIGHT)


def binary_feature(study: Study, split: Split) -> int | None:
    """Where in ``d`` the instrument is, if it is one column with two values."""
    if len(split) == 1 and study.schema.covariates[min(split)].kind == "binary":
        return int(study.schema.features(split)[0])
    return None


def _spread(chance: Array, share: float) -> Array:
    """p(1 − p), relative to that of the overall chance."""
    return chance * (1 - chance) / (share * (1 - share))
