"""Forward selection of terms, by robust score tests."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy import special

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import (
    Array,
    any_whitener,
    combined,
    log,
    orthonormal,
    products,
    residual,
    standardized,
    subtracted,
)
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.terms import Evaluator, Split, Term, evaluate

FEW_COLUMNS = 12
# A term that the others explain this well adds noise, not shape.
NEW_VARIANCE = 1e-4
_MAX_PAIR_WIDTH = 30
_FALSE_TERM_RATE = 0.02
_MAX_TERMS = 25
_SHORTLIST = 2 * _MAX_TERMS
_MANY_CURVES = 200
_ROWS_PER_FEATURE = 10
_BATCH = 4


class Admission:
    """Tests new terms against what the ``present`` columns leave of some ``targets``.

    ``values`` evaluates terms on the study's rows.
    """

    def __init__(self, study: Study, values: Evaluator, present: Array, targets: Array) -> None:
        self.study, self._values = study, values
        self._present, self._added = Span.of(study.design, present), np.empty((study.rows, 0))
        self.errors = orthonormal(self.novel(standardized(targets)), 1e-14)

    def has_room(self, width: int) -> bool:
        """Whether the rows can bear this many more columns."""
        used = 1 + self._present.rank + self._added.shape[1]
        return (used + width) * _ROWS_PER_FEATURE <= self.study.rows

    def admit(self, candidates: Sequence[Term], tests: int | None = None) -> list[Term]:
        """Forward selection at a Bonferroni level, strongest first, as far as the rows allow.

        Each term is tested again given those admitted before it. A redundant term has a direct
        effect near zero, which would pass for evidence that its columns are instruments.
        """
        if not self.has_room(1):
            return []
        level = np.log(_FALSE_TERM_RATE / max(tests or len(candidates), 1))
        # A wide span is slow to read, so it is given many terms at once.
        log_p, batch = [], max(_BATCH, self._present.rank // _BATCH**2)
        for terms in (candidates[k : k + batch] for k in range(0, len(candidates), batch)):
            edges = np.cumsum([term.transform.width for term in terms])[:-1]
            novel = np.hsplit(self.novel(self._values.joined(terms)), edges)
            log_p += [self._log_p(_distinct(block)) for block in novel]
        admitted: list[Term] = []
        # Room for all that can be admitted, so that no admission copies those before it.
        passing = compress(candidates, np.less_equal(log_p, level))
        widths = sorted(term.transform.width for term in passing)
        most = self._added.shape[1] + sum(widths[-_MAX_TERMS:])
        room = np.empty((self.study.rows, most), order="F")
        room[:, : self._added.shape[1]] = self._added
        for position in np.argsort(log_p, kind="stable"):
            if log_p[position] > level or len(admitted) == _MAX_TERMS:
                break
            term = candidates[position]
            block = _distinct(self.novel(self._values(term.transform)))
            if self.has_room(block.shape[1]) and self._log_p(block) < level:
                admitted.append(term)
                self._added = room[:, : self._added.shape[1] + block.shape[1]]
                self._added[:, -block.shape[1] :] = block
                self.errors = orthonormal(residual(self.errors, block), 1e-14)
        return admitted

    def promising_columns(self, smooth: Sequence[Term]) -> Split:
        """The columns of a few ``smooth`` terms; of many, those that a cheap statistic favours."""
        if len(smooth) > _MANY_CURVES and self.has_room(1):
            # The errors are free of the columns so far, and the polynomials are orthonormal.
            errors, d = self.errors.T * self.study.design.root, self.study.d
            strength = [np.sum((errors @ term.transform(d)) ** 2) for term in smooth]
            smooth = [smooth[j] for j in np.argsort(strength)[-_SHORTLIST:]]
        return frozenset().union(*(term.columns for term in smooth))

    def promising_pairs(self, factors: Sequence[Term]) -> list[Term]:
        """All products of a few factors; of many, those ranked highest by a cheap statistic."""
        if not self.has_room(1):
            return []
        widths = np.array([term.transform.width for term in factors], dtype=int)
        sizes = np.triu(np.outer(widths, widths), 1)
        first, second = np.nonzero((sizes > 0) & (sizes <= _MAX_PAIR_WIDTH))
        if len(factors) > FEW_COLUMNS:
            # Single precision is enough for a ranking, and twice as fast.
            joined = evaluate(factors, self.study.d).astype(np.float32)
            errors = (self.errors.T * self.study.design.root).astype(np.float32)
            squares = sum(((joined.T * error) @ joined) ** 2 for error in errors)
            starts = np.cumsum([0, *widths])[:-1]
            strength = np.maximum.reduceat(np.maximum.reduceat(squares, starts, 0), starts, 1)
            best = np.argsort(-strength[first, second], kind="stable")[:_SHORTLIST]
            first, second = first[best], second[best]
        return [
            factors[j] * factors[k] for j, k in zip(first.tolist(), second.tolist(), strict=True)
        ]

    def novel(self, values: Array) -> Array:
        """What the columns so far leave of ``values``."""
        left = self._present.partial(values)
        return subtracted(left, self._added, self._added.T @ left / len(left))

    def _log_p(self, novel: Array) -> float:
        if not novel.shape[1] or not self.errors.shape[1]:
            return 0.0
        return self.test(products(self.errors, novel))

    def test(self, scores: Array) -> float:
        """The log p-value for the scores having mean zero."""
        statistic, rank = self.study.design.score_statistic(scores)
        # The tail underflows for very strong terms; the statistic then keeps them in order.
        return max(float(log(special.chdtrc(max(rank, 1), statistic))), -statistic)


def _distinct(novel: Array) -> Array:
    """An orthonormal basis of the directions in which a term is new."""
    return combined(novel, any_whitener(novel.T @ novel / len(novel), NEW_VARIANCE))
