"""Forward selection of terms, by robust score tests."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import special

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, log, orthonormal, residual, standardized
from pyro_cocoiv.roles.terms import Term

FEW_COLUMNS = 12
# A term that the others explain this well adds noise, not shape.
NEW_VARIANCE = 1e-4
_MAX_PAIR_WIDTH = 30
_FALSE_TERM_RATE = 0.02
_MAX_TERMS = 25
_ROWS_PER_FEATURE = 10
_BATCH = 16


class Admission:
    """Tests new terms against what the ``present`` columns leave of some ``targets``."""

    def __init__(self, study: Study, present: Array, targets: Array) -> None:
        self.study = study
        self.basis = study.design.basis(present)
        self.errors = orthonormal(self.novel(standardized(targets)), 1e-14)

    def admit(self, candidates: Sequence[Term], tests: int | None = None) -> list[Term]:
        """Forward selection at a Bonferroni level, strongest first, as far as the rows allow.

        Each term is tested again given those admitted before it. A redundant term has a direct
        effect near zero, which would pass for evidence that its columns are instruments.
        """
        level = np.log(_FALSE_TERM_RATE / max(tests or len(candidates), 1))
        log_p = []
        for start in range(0, len(candidates), _BATCH):
            blocks = [term.transform(self.study.d) for term in candidates[start : start + _BATCH]]
            edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
            novel = np.hsplit(self.novel(np.hstack(blocks)), edges)
            log_p += [self._log_p(orthonormal(block, NEW_VARIANCE)) for block in novel]
        admitted: list[Term] = []
        for position in np.argsort(log_p, kind="stable"):
            if log_p[position] > level or len(admitted) == _MAX_TERMS:
                break
            term = candidates[position]
            block = orthonormal(self.novel(term.transform(self.study.d)), NEW_VARIANCE)
            width = 1 + self.basis.shape[1] + block.shape[1]
            if width * _ROWS_PER_FEATURE <= self.study.rows and self._log_p(block) < level:
                admitted.append(term)
                self.basis = np.hstack([self.basis, block])
                self.errors = orthonormal(residual(self.errors, block), 1e-14)
        return admitted

    def promising_pairs(self, factors: Sequence[Term]) -> list[Term]:
        """All products of a few factors; of many, those ranked highest by a cheap statistic."""
        values = [term.transform(self.study.d) for term in factors]
        widths = [block.shape[1] for block in values]
        pairs = [
            (j, k)
            for j, k in combinations(range(len(factors)), 2)
            if 0 < widths[j] * widths[k] <= _MAX_PAIR_WIDTH
        ]
        if len(factors) > FEW_COLUMNS:
            joined = np.hstack(values)
            errors = self.errors.T * self.study.design.root
            squares = sum(((joined * error[:, None]).T @ joined) ** 2 for error in errors)
            starts = np.cumsum([0, *widths])[:-1]
            strength = np.maximum.reduceat(np.maximum.reduceat(squares, starts, 0), starts, 1)
            pairs = sorted(pairs, key=lambda pair: -strength[pair])[: 2 * _MAX_TERMS]
        return [factors[j] * factors[k] for j, k in pairs]

    def novel(self, values: Array) -> Array:
        """What the columns so far leave of ``values``."""
        return self.study.design.partial(values, self.basis)

    def _log_p(self, novel: Array) -> float:
        if not novel.shape[1] or not self.errors.shape[1]:
            return 0.0
        return self.test(np.hstack([novel * error[:, None] for error in self.errors.T]))

    def test(self, scores: Array) -> float:
        """The log p-value for the scores having mean zero."""
        statistic, rank = self.study.design.score_statistic(scores)
        # The tail underflows for very strong terms; the statistic then keeps them in order.
        return max(float(log(special.chdtrc(max(rank, 1), statistic))), -statistic)
