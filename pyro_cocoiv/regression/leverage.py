"""How far each row's fit follows the row itself, through the intercept or the fixed effects."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pyro_cocoiv.regression.absorbing import recoded
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, Indices, any_whitener

# The most cells, and multiplications, spent on the exact leverage of crossed fixed effects.
_CROSSED_CELLS, _CROSSED_WORK = 3e7, 3e10


@dataclass(frozen=True)
class EffectsHat:
    """The hat matrix of the intercept or the fixed effects, on weighted rows, in factored form.

    Attributes
    ----------
    groups, loading
        The finest effect's codes (n,), and each row's entry in its group's unit vector.
    crossed
        An orthonormal basis (n, any) of what the other effects add.
    spread
        Where that basis would be too large, the leverage that it would add, shared evenly.
    dof
        The matrix's trace.
    """

    groups: Indices
    loading: Array
    crossed: Array
    spread: float
    dof: int

    @classmethod
    def of(cls, absorbed: Indices | None, root: Array, dof: int) -> "EffectsHat":
        """The hat matrix for group codes (n, effects) of rank ``dof``, and the weights' roots."""
        rows = len(root)
        absorbed = np.zeros((rows, 1), np.intp) if absorbed is None else absorbed
        groups, *others = sorted(map(recoded, absorbed.T), key=np.max, reverse=True)
        loading = root / np.sqrt(np.bincount(groups, root**2))[groups]
        count, width = int(groups.max()) + 1, sum(int(codes.max()) + 1 for codes in others)
        if dof == count or rows * width > min(_CROSSED_CELLS, _CROSSED_WORK / width):
            spread = (dof - count) / max(rows - count, 1)
            return cls(groups, loading, np.empty((rows, 0)), spread, dof)
        each = np.arange(rows)
        dummies = sparse.hstack([sparse.csr_array((root, (each, g))) for g in others], "csr")
        finest = sparse.csr_array((loading, (each, groups)))
        net = dummies - finest @ (finest.T @ dummies)
        crossed = net @ any_whitener((net.T @ net).toarray(), RANK_TOLERANCE * rows)
        return cls(groups, loading, crossed, 0.0, count + crossed.shape[1])
