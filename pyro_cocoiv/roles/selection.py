"""Choose the terms: every column's linear one, and the nonlinear ones that the data ask for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import stats

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import (
    Array,
    orthonormal,
    residual,
    side_by_side,
    standardized,
)
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.terms import Linear, Polynomial, Product, Term, Transform

_COMPONENTS = 20
_SMOOTH_DEGREE = 6
_PAIR_DEGREE = 3
_FEW_COLUMNS = 12
_MAX_PAIR_WIDTH = 30
_FALSE_TERM_RATE = 0.02
_MAX_TERMS = 25
_ROWS_PER_FEATURE = 10
_BATCH = 16
# Shapes are chosen on at most about this many rows. Their coefficients come from all of them.
SCREENING_ROWS = 100_000
# A term that the others explain this well adds noise, not shape.
NEW_VARIANCE = 1e-4


def select_terms(study: Study, dependence: Dependence) -> list[Term]:
    """Linear terms, then smooth terms, then pairs, each tested given those before."""
    d, schema = study.d, study.schema
    wide = dependence.wide
    narrow = sorted(set(range(len(schema.covariates))).difference(*wide))
    linear = {j: Linear.fitted(d, schema.features([j])) for j in narrow}
    terms = [Term(frozenset([j]), transform, True) for j, transform in linear.items()]
    terms += [Term(b, Linear.fitted(d, schema.features(b), _COMPONENTS), True) for b in wide]

    smooth = {
        j: Polynomial.fitted(d, int(linear[j].features[0]), _SMOOTH_DEGREE)
        for j in narrow
        if schema.covariates[j].kind == "continuous"
    }
    candidates = [Term(frozenset([j]), transform, False) for j, transform in smooth.items()]
    # Principal components can hide one invalid column, so each also stands for selection.
    candidates += [Term(b, Linear.fitted(d, schema.features([j])), False) for b in wide for j in b]
    screen = _Screen(study.thinned(SCREENING_ROWS), terms)
    terms += screen.admit(candidates, tests=len(candidates))

    degree = _PAIR_DEGREE if len(narrow) <= _FEW_COLUMNS else 1
    factors: dict[int, Transform] = dict(linear)
    factors |= {j: replace(p, degree=min(degree, p.degree)) for j, p in smooth.items()}
    pairs = [
        Term(frozenset([j, k]), Product(factors[j], factors[k]), False)
        for j, k in screen.promising_pairs(factors)
    ]
    return terms + screen.admit(pairs, tests=len(narrow) * (len(narrow) - 1) // 2)


def evaluate(terms: Sequence[Term], d: Array) -> Array:
    """The terms' columns side by side."""
    return side_by_side([term.transform(d) for term in terms], len(d))


class _Screen:
    """Robust score tests of new terms against what the present ones leave of x and y."""

    def __init__(self, study: Study, terms: Sequence[Term]) -> None:
        self.study = study
        self.basis = study.design.basis(evaluate(terms, study.d))
        targets = standardized(np.column_stack([study.x, study.y]))
        self.errors = orthonormal(self._novel(targets), 1e-14)

    def admit(self, candidates: Sequence[Term], tests: int) -> list[Term]:
        """Forward selection at a Bonferroni level, strongest first, as far as the rows allow.

        Each term is tested again given those admitted before it. A redundant term has a direct
        effect near zero, which would pass for evidence that its columns are instruments.
        """
        level = np.log(_FALSE_TERM_RATE / max(tests, 1))
        log_p = []
        for start in range(0, len(candidates), _BATCH):
            blocks = [term.transform(self.study.d) for term in candidates[start : start + _BATCH]]
            edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
            novel = np.hsplit(self._novel(np.hstack(blocks)), edges)
            log_p += [self._log_p(orthonormal(block, NEW_VARIANCE)) for block in novel]
        admitted: list[Term] = []
        for position in np.argsort(log_p, kind="stable"):
            if log_p[position] > level or len(admitted) == _MAX_TERMS:
                break
            term = candidates[position]
            block = orthonormal(self._novel(term.transform(self.study.d)), NEW_VARIANCE)
            width = 1 + self.basis.shape[1] + block.shape[1]
            if width * _ROWS_PER_FEATURE <= self.study.rows and self._log_p(block) < level:
                admitted.append(term)
                self.basis = np.hstack([self.basis, block])
                self.errors = orthonormal(residual(self.errors, block), 1e-14)
        return admitted

    def promising_pairs(self, factors: dict[int, Transform]) -> list[tuple[int, int]]:
        """All pairs of a few columns; of many, those ranked highest by a cheap statistic."""
        values = {j: transform(self.study.d) for j, transform in factors.items()}
        widths = {j: block.shape[1] for j, block in values.items()}
        pairs = [
            (j, k) for j, k in combinations(values, 2) if widths[j] * widths[k] <= _MAX_PAIR_WIDTH
        ]
        if len(values) <= _FEW_COLUMNS:
            return pairs
        joined = np.hstack(list(values.values()))
        errors = self.errors.T * self.study.design.root
        squares = sum(((joined * error[:, None]).T @ joined) ** 2 for error in errors)
        starts = np.cumsum([0, *widths.values()])[:-1]
        strength = np.maximum.reduceat(np.maximum.reduceat(squares, starts, 0), starts, 1)
        place = {j: position for position, j in enumerate(values)}
        pairs.sort(key=lambda pair: -strength[place[pair[0]], place[pair[1]]])
        return pairs[: 2 * _MAX_TERMS]

    def _novel(self, values: Array) -> Array:
        return self.study.design.partial(values, self.basis)

    def _log_p(self, novel: Array) -> float:
        if not novel.shape[1] or not self.errors.shape[1]:
            return 0.0
        scores = np.hstack([novel * error[:, None] for error in self.errors.T])
        statistic, rank = self.study.design.score_statistic(scores)
        # The tail underflows for very strong terms; the statistic then keeps them in order.
        return max(float(stats.chi2.logsf(statistic, rank)), -statistic)
