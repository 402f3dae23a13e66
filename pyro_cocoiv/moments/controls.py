"""Nonlinear terms of the controls, chosen for the instruments as well as for x and y.

A function of the controls biases the estimate only if it is in both the instrument and the
outcome. Terms that predict either are kept, so that what is missed is small in both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.absorbing import degrees_of_freedom, recoded
from pyro_cocoiv.regression.linalg import Array, orthonormal, residual, side_by_side, standardized
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.admission import FEW_COLUMNS, NEW_VARIANCE, Admission
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.selection import SCREENING_ROWS, gap_terms, pair_factors, smooth_terms
from pyro_cocoiv.roles.terms import Evaluator, Linear, Polynomial, Powers, Split, Term, evaluate

_DEGREES = (2, 4)
_FINER_DEGREES = (12, 24)
_RELATED = 0.01
_ROWS_PER_BIN = 5
# An instrument is a rule of some controls if our terms leave this little of it, or if noise is
# this small a part of what they leave.
_SWALLOWED = 0.02
_NOISE_SHARE = 0.25
_LEAST_LEFT = 1e-3


@dataclass(frozen=True)
class Adjustment:
    """The regressors with their new control terms, and the controls that fix the instruments."""

    regressors: Regressors
    determining: Split


def depends_on_controls(controls: Span, z: Array) -> bool:
    """Whether the controls or the fixed effects predict any of the few instruments ``z``."""
    design = controls.design
    absorbed = 0 if design.absorbed is None else degrees_of_freedom(design.absorbed) - 1
    used = controls.rank + absorbed
    if not used:
        return False
    left = np.sum(controls.partial(z) ** 2, axis=0) + 1e-300
    total = design.root**2 @ (z - design.mean(z)) ** 2
    dof = max(1, design.rows - used - 1)
    f = (total - left) / used / (left / dof)
    return bool(stats.f.sf(f.max(), used, dof) < _RELATED / z.shape[1])


class _Eager(Admission):
    """A clustered score statistic cannot exceed the number of clusters, so a few miss terms.

    Missing a control is the worse mistake. So the rows' own statistic counts too, divided by its
    design effect (Rao and Scott 1981).
    """

    def test(self, scores: Array) -> float:
        design = self.study.design
        if design.clusters is None or not (white := orthonormal(scores)).shape[1]:
            return super().test(scores)
        spreads = (np.sum(way.sums(white - white.mean(axis=0)) ** 2) for way in design.ways)
        f = np.sum(white.sum(axis=0) ** 2) / max(white.size, *spreads)
        return min(super().test(scores), float(stats.f.logsf(f, white.shape[1], design.units - 1)))


class ControlTerms:
    """The candidates: powers and curves of each of the ``linear`` controls, and their products."""

    def __init__(self, study: Study, linear: Sequence[Term]) -> None:
        self._rows = np.arange(study.rows)
        if study.rows > SCREENING_ROWS:
            self._rows = study.design.thinned(SCREENING_ROWS)
            study = study.subset(self._rows)
        self.study, smooth = study, smooth_terms(study, linear)
        self._values = Evaluator(study.d)
        continuous = {term.columns for term in smooth}
        bases = [term for term in linear if term.columns in continuous]
        self._squares, self._quartics = ([_powers(t, degree) for t in bases] for degree in _DEGREES)
        self._smooth = smooth
        self._factors = [[*linear, *gap_terms(study)]]
        if smooth and len(linear) <= FEW_COLUMNS:
            self._factors.append(pair_factors(linear, smooth))

    def adjust(self, regressors: Regressors, instruments: Array) -> Adjustment:
        """Add the terms that predict these few ``instruments``, the treatment or the outcome."""
        study, z = self.study, standardized(instruments[self._rows])
        present = regressors.control_values(study.d)
        indices = self._indices(regressors, present, z)
        targets = side_by_side([z, study.x, study.y], study.rows)
        admission = _Eager(study, self._values, present, targets)
        before = admission.novel(z).var(axis=0)
        terms = self._admit(admission, indices, frozenset())
        determining = self._determining(terms, z, before, admission.novel(z).var(axis=0))
        if determining:
            admission = _Eager(study, self._values, present, targets)
            terms = self._admit(admission, indices, determining)
        terms += _refinements(admission, terms)
        if determining:
            present = np.hstack([present, evaluate(terms, study.d)])
            terms += self._asked_for(present, z, determining)
        return Adjustment(replace(regressors, controls=(*regressors.controls, *terms)), determining)

    def _admit(self, admission: Admission, indices: Sequence[Term], barred: Split) -> list[Term]:
        terms, curved = [], admission.promising_columns(self._smooth)
        # The simplest shapes come first, so that a square is not pieced together from curves.
        for single in (self._squares, [*self._quartics, *self._smooth]):
            free = [term for term in single if not term.columns & barred]
            terms += admission.admit([term for term in free if term.columns <= curved], len(free))
        terms += admission.admit([term for term in indices if not term.columns & barred])
        for factors in self._factors:
            free = [term for term in factors if not term.columns & barred]
            terms += admission.admit(admission.promising_pairs(free), len(free) ** 2 // 2)
        return terms

    def _indices(self, regressors: Regressors, present: Array, z: Array) -> list[Term]:
        """What the linear controls predict of each instrument: its powers, and its products.

        If the controls shift z, the mean of f(z) is a curve in that prediction, and that of
        z·g(w) is a product with it. It may rest on so many controls that none stands out.
        """
        study, features = self.study, regressors.linear_controls
        linear = Span.of(study.design, present[:, : len(features)])
        columns = frozenset(map(study.schema.owner, features))
        if len(columns) < 2 or not depends_on_controls(linear, z):
            return []
        paired = frozenset().union(*(term.columns for term in regressors.instruments))
        partners = [term for own in self._factors for term in own if term.columns & paired]
        slopes = linear.regression(z)[0]
        slopes /= (present[:, : len(features)] @ slopes).std(axis=0) + 1e-300
        terms = []
        for own in slopes.T:
            index = Term(columns, Linear(features, linear.center, own[:, None]), True)
            terms += [
                *(_powers(index, degree) for degree in _DEGREES),
                *(index * factor for factor in partners),
            ]
        return terms

    def _determining(self, terms: Sequence[Term], z: Array, before: Array, left: Array) -> Split:
        """The controls of which an instrument is a fixed rule, such as a cut-off or a product.

        The user's linear controls are then what tells the instrument from them, and curves in
        the same columns would swallow it.
        """
        if not terms:
            return frozenset()
        study, floor = self.study, _SWALLOWED * before
        columns = [j for term in self._smooth for j in term.columns]
        values = standardized(study.d[:, [study.schema.values([j])[0] for j in columns]])
        limit = _NOISE_SHARE * np.maximum(left, floor)
        rules = [w for w in values.T if np.any(_noise(z, w) < limit)]
        # A function of such a control, like its square or its part above the cut-off, is one too.
        tied = np.any([_noise(values, w) < _SWALLOWED for w in rules], axis=0)
        read = [j for term in terms for j in term.columns] if np.any(left < floor) else []
        return frozenset([*read, *(columns[k] for k in np.flatnonzero(tied))])

    def _asked_for(self, present: Array, z: Array, determining: Split) -> list[Term]:
        """Powers of the determining controls that y − βx shows, and that spare the instrument."""
        study = self.study
        moments = Moments.of(study.y, study.x, z, present, study.design)

        def spares(term: Term) -> bool:
            own = orthonormal(moments.span.partial(term.transform(study.d)), NEW_VARIANCE)
            left = residual(moments.z, own)
            return bool(np.linalg.eigvalsh(left.T @ left).min() > _LEAST_LEFT * study.rows)

        powers = [
            t for t in (*self._squares, *self._quartics) if t.columns & determining and spares(t)
        ]
        errors = moments.residuals / study.design.root
        return _Eager(study, self._values, np.hstack([present, z]), errors[:, None]).admit(powers)


def _refinements(admission: Admission, terms: Sequence[Term]) -> list[Term]:
    """Finer curves in the columns that needed one, as for a step or a season."""
    finer, rough = [], [term for term in terms if isinstance(term.transform, Polynomial)]
    for degree in _FINER_DEGREES:
        finer += admission.admit([term.of_degree(degree) for term in rough])
    return finer


def _powers(term: Term, degree: int) -> Term:
    assert isinstance(term.transform, Linear)
    return Term(term.columns, Powers(term.transform, degree), False)


def _noise(z: Array, w: Array) -> Array:
    """Each column's variance among rows with nearly the same ``w``, but for one jump in it."""
    _, position, counts = np.unique(w, return_inverse=True, return_counts=True)
    bins = recoded((np.cumsum(counts) - counts + 1) // _ROWS_PER_BIN)[position]
    means = np.column_stack([np.bincount(bins, own) / np.bincount(bins) for own in z.T])
    squares = np.column_stack([np.bincount(bins, own**2) for own in (z - means[bins]).T])
    jump = squares.max(axis=0) * (len(means) > len(z) / (2 * _ROWS_PER_BIN))
    return (squares.sum(axis=0) - jump) / (len(z) - len(means))
