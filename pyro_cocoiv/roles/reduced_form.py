"""The regression of x and y on the terms, which is all that the role posterior reads.

Everything is in units of the residuals. With b₀ the regression slope given all terms, σ_v the
residual scale of x and σ_ε that of y − b₀x, an effect β is the *bias* k = (b₀ − β)·σ_v/σ_ε, and
a term's direct effect on the outcome is ``outcome + k · treatment``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import (
    Array,
    Indices,
    any_whitener,
    combined,
    new_directions,
    products,
    side_by_side,
    whitener,
)
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.admission import NEW_VARIANCE
from pyro_cocoiv.roles.terms import Split, Term, evaluate


@dataclass(frozen=True)
class ReducedForm:
    """Coefficients on the terms, and their sampling errors.

    Attributes
    ----------
    term
        For each coefficient, the position of its term in ``terms``.
    treatment, outcome
        The coefficients of x/σ_v and of (y − b₀x)/σ_ε.
    classical
        Their common covariance if errors were independent and homoskedastic.
    robust
        The sandwich covariance of (outcome, treatment), stacked.
    units
        The number of independent rows or clusters.
    slope, scale
        b₀ and σ_ε/σ_v.
    """

    terms: tuple[Term, ...]
    term: Indices
    treatment: Array
    outcome: Array
    classical: Array
    robust: Array
    units: int
    slope: float
    scale: float

    def effect(self, bias: Array) -> Array:
        """The effects that these biases stand for."""
        return self.slope - self.scale * bias

    def positions(self, terms: Sequence[int]) -> Indices:
        """The coefficients that belong to some terms."""
        return np.flatnonzero(np.isin(self.term, terms))

    def within(self, columns: Split) -> Indices:
        """The coefficients of the terms that read only these columns."""
        inside = (frozenset() < own.columns <= columns for own in self.terms)
        return np.flatnonzero(np.fromiter(inside, bool)[self.term])

    def straight(self) -> "ReducedForm":
        """The regression on the linear terms alone, with the same errors."""
        kept = np.array([term.linear for term in self.terms], bool)[self.term]
        mapping = np.eye(len(kept))[kept]
        mapping[:, ~kept] = -np.linalg.solve(
            self.classical[np.ix_(~kept, ~kept)], self.classical[np.ix_(~kept, kept)]
        ).T
        both = sparse.block_diag([sparse.csr_array(mapping)] * 2, format="csr")
        return replace(
            self,
            term=self.term[kept],
            treatment=mapping @ self.treatment,
            outcome=mapping @ self.outcome,
            classical=self.classical[np.ix_(kept, kept)]
            + mapping[:, ~kept] @ self.classical[np.ix_(~kept, kept)],
            robust=both @ (both @ self.robust).T,
        )

    def predictability(self, groups: Sequence[Indices]) -> Array:
        """For each group of coefficients, the share of its terms that the other terms predict."""
        gram, squares = np.linalg.inv(self.classical), (np.ix_(own, own) for own in groups)
        inflation = (np.linalg.eigvals(gram[own] @ self.classical[own]).real for own in squares)
        return np.array([1 - np.mean(1 / own) for own in inflation]).clip(0, 1)

    def covariance(self, positions: Indices) -> Array:
        """The covariance of these (outcome, treatment) coefficients, stacked.

        The sandwich is noisy with many terms or few clusters, and far too small for rare
        categories. So it is blended with the classical form and never reports less than it.
        """
        both = np.concatenate([positions, positions + len(self.term)])
        classical: Any = np.kron(np.eye(2), self.classical[np.ix_(positions, positions)])
        return self._blended(self.robust[np.ix_(both, both)], classical, len(positions))

    def first_stage(self, positions: Indices) -> float:
        """The Wald statistic that these terms do not move the treatment."""
        slopes, own = self.treatment[positions], positions + len(self.term)
        parts = self.robust[np.ix_(own, own)], self.classical[np.ix_(positions, positions)]
        return float(slopes @ np.linalg.solve(self._blended(*parts, len(positions)), slopes))

    def _blended(self, robust: Array, classical: Array, coefficients: int) -> Array:
        trust = min(0.9, self.units / (self.units + 20 * coefficients))
        blend = trust * robust + (1 - trust) * classical
        stretch = np.sqrt(np.maximum(np.diag(robust), np.diag(classical)) / np.diag(blend))
        return blend * np.outer(stretch, stretch)


def reduced_form(study: Study, terms: Sequence[Term]) -> ReducedForm:
    """Regress the treatment and the outcome on the terms, of which the linear ones come first."""
    design, rows = study.design, study.rows
    span = Span(design, lambda own: evaluate(terms, study.d[own]))
    widths = [term.transform.width for term in terms]
    mapping, sizes = _distinct_directions(span, widths, terms, study.held_fixed)
    weights = any_whitener(mapping.T @ span.gram @ mapping)
    inverse, width = weights @ weights.T / rows, sum(sizes)
    targets = design.within(np.column_stack([study.x, study.y]))
    coefficients = inverse @ (mapping.T @ span.moments(targets))
    v, error = (targets - span.combine(mapping @ coefficients)).T
    slope = float(v @ error / (v @ v))
    error = error - slope * v
    dof = rows - width - design.absorbed_dof
    sigma_v, sigma_error = np.sqrt(v @ v / dof), np.sqrt(error @ error / dof)
    noise = np.array([sigma_v, sigma_error]) / targets.std(axis=0)
    if noise.min() < 1e-7:
        exact = (study.schema.treatment, study.schema.outcome)[noise.argmin()]
        raise InputError(f"The other columns determine {exact.name!r} exactly, with no noise.")

    errors, to_influence = side_by_side([error / error.std(), v / v.std()], rows), mapping @ inverse
    robust = design.outer(
        (own, products(errors[own], combined(chunk, to_influence))) for own, chunk in span.chunks()
    )
    if design.drift is not None:
        targets = np.column_stack([study.y - slope * study.x, study.x]) / [error.std(), v.std()]
        robust += design.drifted(span.combine(to_influence), targets)
    return ReducedForm(
        terms=tuple(terms),
        term=np.repeat(np.arange(len(terms)), sizes),
        treatment=coefficients[:, 0] / sigma_v,
        outcome=(coefficients[:, 1] - slope * coefficients[:, 0]) / sigma_error,
        classical=inverse,
        robust=robust,
        units=design.units,
        slope=slope,
        scale=float(sigma_error / sigma_v),
    )


def _distinct_directions(
    span: Span, widths: Sequence[int], terms: Sequence[Term], controls: frozenset[int]
) -> tuple[sparse.csc_array, list[int]]:
    """Each term's columns, less what simpler terms in the same covariates already span.

    Removing other covariates' terms too would move a control's direct effect onto an instrument.
    They only decide which directions are dropped as duplicates. Returns the combinations of the
    span's columns, and how many belong to each term.
    """
    gram = span.gram
    raw = np.hsplit(np.diag(np.where(np.isinf(span.scale), 0, span.scale)), np.cumsum(widths)[:-1])

    def join(blocks: Sequence[Array]) -> sparse.csc_array:
        return sparse.csc_array(side_by_side(blocks, len(gram)))

    def without(block: Array, others: Sequence[Array]) -> Array:
        basis = join(others)
        weights = any_whitener(basis.T @ gram @ basis)
        return block - basis @ (weights @ (weights.T @ (basis.T @ (gram @ block))))

    # Linear terms can overlap in part, as nested categories and flags of gaps do. Controls keep it.
    blocks = [block for block, term in zip(raw, terms, strict=True) if term.linear]
    joined = join(blocks)
    places = np.split(np.arange(joined.shape[1]), np.cumsum(widths[: len(blocks)])[:-1])
    order = sorted(range(len(blocks)), key=lambda i: not terms[i].columns <= controls)
    kept = new_directions(joined.T @ gram @ joined, [places[i] for i in order])
    for position, directions in zip(order, kept, strict=True):
        if directions.shape[1] < widths[position]:
            blocks[position] = blocks[position] @ directions

    for block, term in list(zip(raw, terms, strict=True))[len(blocks) :]:
        own = without(
            block, [b for b, t in zip(blocks, terms, strict=False) if t.columns <= term.columns]
        )
        own = own @ whitener(own.T @ gram @ own, NEW_VARIANCE)
        novel = without(own, blocks)
        directions = whitener(novel.T @ gram @ novel, 100 * NEW_VARIANCE)
        own = own @ (directions / np.linalg.norm(directions, axis=0))
        # Those directions tie, so rounding chose them. The term's own principal axes do not.
        blocks.append(own @ np.linalg.eigh(own.T @ own)[1])
    return join(blocks), [block.shape[1] for block in blocks]
