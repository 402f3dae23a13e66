"""Weights under which one binary instrument gives the average effect on all its compliers.

2SLS weights each kind of row by p(1 − p), where p is its chance of having the instrument. Where
effects differ, that average is nobody's. Dividing by p(1 − p) undoes it (Frölich 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.terms import Split

# No row counts for more than this many rows with the overall chance.
_MAX_WEIGHT = 5.0
# If more rows than this reach that limit, the table does not show what their compliers would do.
_MAX_CAPPED = 0.2


@dataclass(frozen=True)
class Compliers:
    """The instrument's ``feature``, its mean, and its regression on the controls."""

    feature: int
    share: float
    slopes: Array
    intercept: float

    def __call__(self, d: Array, controls: Array, demeaned: Callable[[Array], Array]) -> Array:
        """(z − p) / p(1 − p), as one column. ``demeaned`` removes any fixed effects."""
        z = d[:, self.feature]
        surprise = demeaned(z - controls @ self.slopes - self.intercept)
        return (surprise / self.spread(z - surprise).clip(min=1 / _MAX_WEIGHT))[:, None]

    def spread(self, chance: Array) -> Array:
        """p(1 − p), relative to that of the overall chance."""
        return chance * (1 - chance) / (self.share * (1 - self.share))


def binary_feature(study: Study, split: Split) -> int | None:
    """Where in ``d`` the instrument is, if it is one column with two values."""
    if len(split) == 1 and study.schema.covariates[min(split)].kind == "binary":
        return int(study.schema.features(split)[0])
    return None


def fit_compliers(study: Study, feature: int, controls: Span) -> Compliers | None:
    """The weights given these controls. None if too many rows' z is all but certain."""
    z, design = study.d[:, feature], study.design
    slopes, intercept = controls.regression(z[:, None])
    compliers = Compliers(feature, float(design.mean(z)), slopes[:, 0], float(intercept[0]))
    capped = compliers.spread(z - controls.partial(z) / design.root) < 1 / _MAX_WEIGHT
    return compliers if design.mean(capped.astype(float)) <= _MAX_CAPPED else None
