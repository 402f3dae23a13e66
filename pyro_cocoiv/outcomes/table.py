"""The numbers that an outcome model is fitted to, with their names."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Level
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.observations import Observations, on_host
from pyro_cocoiv.regression.absorbing import recoded
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, independent_columns, side_by_side, standardized
from pyro_cocoiv.regression.span import Span

_MAX_CONTROLS = 300


@dataclass(frozen=True)
class OutcomeTable:
    """The rows of an outcome model, which are the study's unless it keeps some that have gaps.

    Attributes
    ----------
    treatment, outcome
        In the user's units, or 0 and 1 if binary.
    instruments, controls
        (n, any), before they are made orthogonal.
    terms
        The covariates as named regressors in the user's units, for naming coefficients.
    columns, labels
        What the model may read by name, and the labels of those that hold text.
    own_columns
        Those that the model handles itself, each with whether it is an instrument.
    """

    index: pd.Index
    design: SamplingDesign
    treatment: Array
    outcome: Array
    instruments: Array
    controls: Array
    terms: pd.DataFrame
    columns: pd.DataFrame
    labels: Mapping[Hashable, tuple[Level, ...]]
    own_columns: Mapping[Hashable, bool]

    def observations(self) -> Observations:
        """The rows as a model gets them, with no priors."""
        design, x, y = self.design, self.treatment, self.outcome
        require_few_controls(design, self.controls.shape[1])
        given = np.hstack([self.controls, self.dummies])
        span = Span.of(replace(design, absorbed=None), given)
        instruments, controls = (
            on_host(_in_turn(net) / design.root[:, None])
            for net in (
                span.partial(standardized(self.instruments)),
                span.design.within(standardized(given)),
            )
        )
        return Observations(
            on_host(x),
            on_host(y),
            instruments,
            controls,
            weights=on_host(design.root**2),
            binary_treatment=bool(np.isin(x, (0, 1)).all()),
            treatment_center=float(design.mean(x)),
            treatment_scale=float(x.std()),
            outcome_center=float(design.mean(y)),
            outcome_scale=float(y.std()),
            covariates=self.columns,
            own_columns=self.own_columns,
        )

    @property
    def dummies(self) -> Array:
        """An indicator (n, any) for each absorbed group."""
        absorbed = self.design.absorbed
        groups = [] if absorbed is None else list(map(recoded, absorbed.T))
        return side_by_side([np.eye(own.max() + 1)[own] for own in groups], self.design.rows)


def require_few_controls(design: SamplingDesign, controls: int) -> None:
    """Refuse more controls and absorbed groups than can each have a latent."""
    absorbed = design.absorbed
    count = controls + (0 if absorbed is None else sum(len(np.unique(own)) for own in absorbed.T))
    if count > _MAX_CONTROLS:
        raise InputError(
            f"An outcome model takes up to {_MAX_CONTROLS} control features and absorbed groups, "
            f"and this table has {count:,}."
        )


def _in_turn(matrix: Array) -> Array:
    """Each column less those before it, with variance one. Saved coefficients rely on this basis.

    Eigenvectors would do as well, but their signs differ from one machine to another.
    """
    kept = matrix[:, independent_columns(matrix)]
    return np.linalg.solve(np.linalg.cholesky(kept.T @ kept / len(kept)), kept.T).T
