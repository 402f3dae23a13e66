"""The instruments that releases 0.1 to 0.5 gave new rows, a fit's own rows and outcome models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pyro_cocoiv.storage.legacy.plan import Z_COLUMNS
from pyro_cocoiv.storage.legacy.regression import Array, Controls, Design, FirstStage, Indices
from pyro_cocoiv.storage.legacy.study import Content, read_small
from pyro_cocoiv.storage.legacy.terms import (
    control_values,
    evaluate,
    fitted_knots,
    pooled_knots,
    read_transform,
    with_knots,
)

Demeaning = Callable[[Array], Array]

# An outcome model's first stage must be complete, so it has Z wherever Z was valid.
_VALID_Z = ("", "it adds too little precision")


class Sampling(Protocol):
    """How the rows were sampled, as in :class:`Design`. ``clusters`` is the first of two ways."""

    @property
    def rows(self) -> int: ...
    @property
    def clusters(self) -> Indices | None: ...
    @property
    def weights(self) -> Array | None: ...
    @property
    def absorbed(self) -> Indices | None: ...


@dataclass(frozen=True, eq=False)
class Instruments:
    """An old fit's instruments. Build them with :meth:`read`.

    The methods take encoded covariates ``d`` (rows, features) and treatment ``x`` (rows,), the
    networks' columns ``learned``, and the ``seed`` that fixes the folds of a pooled index.

    Attributes
    ----------
    content
        Plain values that an archive can hold: the ``map`` for new rows, and the ``plan`` for the
        fit's own. A split of latents has no plan.
    """

    content: Content

    @classmethod
    def read(cls, saved: Content, width: int) -> "Instruments":
        """Check and read content for ``width`` features. Damage may raise any error."""
        row, plan = np.zeros((1, width)), saved["plan"]
        mapping = _read_map(saved["map"], row)
        return cls({"map": mapping, "plan": None if plan is None else _read_plan(plan, row)})

    @property
    def names(self) -> tuple[str, ...]:
        """One for each instrument."""
        return tuple(self.content["map"]["names"])

    @property
    def reads_networks(self) -> bool:
        """Whether new rows need the networks' columns."""
        return bool(self.content["map"]["z_columns"])

    @property
    def leaves_out(self) -> bool:
        """Whether the fit's own rows get out-of-fold values, in place of those for new rows."""
        return self.content["plan"] is not None

    def __call__(self, d: Array, learned: pd.DataFrame, demeaned: Demeaning) -> Array:
        """The instruments (rows, names) of new rows. ``demeaned`` removes their fixed effects."""
        mapping = self.content["map"]
        controls = control_values(mapping["regressors"], d)
        if mapping["compliers"] is None:
            values = evaluate(mapping["regressors"]["instruments"], d) @ mapping["pooling"]
        else:
            values = _complier_weights(mapping["compliers"], d, controls, demeaned)
        if self.reads_networks:
            values = np.hstack([learned[mapping["z_columns"]], values])
            controls = np.hstack([controls, learned[["baseline"]]])
        return demeaned(values - controls @ mapping["slopes"] - mapping["intercept"])

    def fitted(
        self, d: Array, x: Array, learned: pd.DataFrame, design: Sampling, seed: int
    ) -> Array:
        """The instruments (rows, names) of the fit's own rows, net of the controls."""
        if (plan := self.content["plan"]) is None:
            return self(d, learned, np.asarray)
        with_z = bool(plan["z_columns"]) and not plan["z_refusal"]
        values, controls = _fixed(plan["fixed"], plan["compliers"], d, x, design, seed)
        if with_z:
            values, more_controls = _with_z(plan, values, controls.values, d, learned)
            controls = Controls(controls.design, more_controls, x)
        return controls.partial(values) / controls.design.root[:, None]

    def outcome_design(
        self, d: Array, x: Array, learned: pd.DataFrame, design: Sampling, seed: int, linear: bool
    ) -> tuple[Array, Array]:
        """An outcome model's instruments and controls, each (rows, any), if :attr:`leaves_out`.

        Without Z, only a ``linear`` model takes the compliers' weights in place of the instrument.
        """
        plan = self.content["plan"]
        with_z = bool(plan["z_columns"]) and plan["z_refusal"] in _VALID_Z
        compliers = plan["compliers"] if with_z or linear else None
        values, controls = _fixed(plan["fixed"], compliers, d, x, design, seed)
        if with_z:
            return _with_z(plan, values, controls.values, d, learned)
        return values, controls.values

    def anonymized(self, d: Array) -> "Instruments":
        """Nearly the same instruments, holding no value of the fit's rows ``d``."""
        return Instruments(with_knots(self.content, pooled_knots, d))

    def refitted(self, d: Array) -> "Instruments":
        """The same map, with the plan that :meth:`anonymized` started from."""
        plan = with_knots(self.content["plan"], fitted_knots, d)
        return Instruments(self.content | {"plan": plan})


def _fixed(
    regressors: Content, compliers: Content | None, d: Array, x: Array, rows: Sampling, seed: int
) -> tuple[Array, Controls]:
    """The instruments that need no networks, pooled if they are many, and their controls."""
    design = Design(rows.rows, rows.clusters, rows.weights, rows.absorbed)
    controls = Controls(design, control_values(regressors, d), x)
    if compliers is not None:
        weights = _complier_weights(
            compliers, d, controls.values, lambda values: design.within(values) / design.root
        )
        return weights, controls
    stage = FirstStage(controls, evaluate(regressors["instruments"], d))
    return stage.pooled(seed)[0].instruments, controls


def _with_z(
    plan: Content, instruments: Array, controls: Array, d: Array, learned: pd.DataFrame
) -> tuple[Array, Array]:
    return (
        np.hstack([learned[plan["z_columns"]], instruments]),
        np.hstack([controls, evaluate(plan["z_controls"], d), learned[["baseline"]]]),
    )


def _complier_weights(compliers: Content, d: Array, controls: Array, demeaned: Demeaning) -> Array:
    """(z − p) / p(1 − p) as one column, for a binary z whose chance given the controls is p.

    The divisor is relative to that of the overall chance, and at least a fifth of it.
    """
    z, share = d[:, compliers["feature"]], compliers["share"]
    surprise = demeaned(z - controls @ compliers["slopes"] - compliers["intercept"])
    chance = z - surprise
    return (surprise / (chance * (1 - chance) / (share * (1 - share))).clip(min=0.2))[:, None]


# The readers evaluate terms on one row, which counts their columns and tries their features.
def _read_map(saved: Content, row: Array) -> Content:
    regressors, z_columns = _read_regressors(saved["regressors"], row), _read_z_columns(saved)
    names = list(map(str, saved["names"]))
    terms = evaluate(regressors["instruments"], row).shape[1]
    controls = control_values(regressors, row).shape[1]
    return {
        "names": names,
        "regressors": regressors,
        "compliers": _read_compliers(saved["compliers"], regressors, row),
        "z_columns": z_columns,
        "pooling": read_small(saved["pooling"], terms, len(names) - len(z_columns)),
        "slopes": read_small(saved["slopes"], controls + bool(z_columns), len(names)),
        "intercept": read_small(saved["intercept"], len(names)),
    }


def _read_plan(saved: Content, row: Array) -> Content:
    fixed = _read_regressors(saved["fixed"], row)
    return {
        "fixed": fixed,
        "compliers": _read_compliers(saved["compliers"], fixed, row),
        "z_columns": _read_z_columns(saved),
        "z_controls": _read_terms(saved["z_controls"], row),
        "z_refusal": str(saved["z_refusal"]),
    }


def _read_regressors(saved: Content, row: Array) -> Content:
    features = read_small(saved["linear_controls"], range(row.size + 1))
    terms = {key: _read_terms(saved[key], row) for key in ("instruments", "controls")}
    return {**terms, "linear_controls": np.arange(row.size)[features]}


def _read_terms(saved: list[Content], row: Array) -> list[Content]:
    terms = [{"transform": read_transform(term["transform"], row.size)} for term in saved]
    evaluate(terms, row)
    return terms


def _read_compliers(saved: Any, regressors: Content, row: Array) -> Content | None:
    if saved is None:
        return None
    return {
        "feature": range(row.size).index(saved["feature"]),
        "slopes": read_small(saved["slopes"], control_values(regressors, row).shape[1]),
        **{key: float(saved[key]) for key in ("share", "intercept")},
    }


def _read_z_columns(saved: Content) -> list[str]:
    if not set(saved["z_columns"]).issubset(Z_COLUMNS):
        raise ValueError("a learned instrument has an unknown name")
    return list(saved["z_columns"])
