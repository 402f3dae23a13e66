"""What the response reads of a table, and which of those columns may curve and interact."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.rarity import Rarity
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.outcomes.observations import decoded, in_own_units, on_host
from pyro_cocoiv.outcomes.process.program import ProcessRows
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side, standardized
from pyro_cocoiv.roles.terms import Split

# Each has a weight in h and an error in g, and a fit's time grows as their cube.
MAX_CONTROLS = 600
_SHORTLIST = 24
_MAX_LEVELS = 60


@dataclass(frozen=True)
class ControlMap:
    """The map from encoded covariates, and from what the networks make of them, to the controls.

    Attributes
    ----------
    columns, features
        The positions of the controls among the covariates, and of their features in ``d``.
    learned
        The columns of the representation that come after those features.
    center, scale
        What standardises them all.
    treatment, outcome
        The mean and the standard deviation of each, in the user's units.
    """

    columns: frozenset[int]
    features: Indices
    learned: tuple[str, ...]
    center: Array
    scale: Array
    treatment: tuple[float, ...]
    outcome: tuple[float, ...]

    @classmethod
    def of(cls, study: Study, split: Split, learned: pd.DataFrame) -> "ControlMap":
        """The controls of a ``split``. Flags that mark too few rows to keep are left out.

        Of over ``MAX_CONTROLS`` features, only those that clearly go with x or y are read.
        """
        schema, columns = study.schema, study.schema.positions - split
        features = np.setdiff1d(schema.features(columns), _rare(study))
        if len(features) > MAX_CONTROLS:
            features = _related(study, features)
        values = side_by_side([study.d[:, features], learned.to_numpy()], study.rows)
        scale = np.where(values.std(axis=0) > 0, values.std(axis=0), 1.0)
        targets = in_own_units(schema.treatment, study.x), in_own_units(schema.outcome, study.y)
        moments = ((float(study.design.mean(t)), float(t.std())) for t in targets)
        return cls(columns, features, tuple(learned), values.mean(axis=0), scale, *moments)

    def rows(self, schema: Schema, d: Array, learned: pd.DataFrame) -> ProcessRows:
        """Any rows, as far as the response reads them."""
        parts = [d[:, self.features], learned[list(self.learned)].to_numpy()]
        controls = on_host((side_by_side(parts, len(d)) - self.center) / self.scale)
        return ProcessRows(
            treatment=None,
            outcome=None,
            instruments=controls[:, :0],
            controls=controls,
            weights=on_host(np.ones(len(d))),
            binary_treatment=schema.treatment.kind == "binary",
            treatment_center=self.treatment[0],
            treatment_scale=self.treatment[1],
            outcome_center=self.outcome[0],
            outcome_scale=self.outcome[1],
            covariates=decoded(schema, d, self.columns),
            levels={c.name: _levels(c) for c in schema.covariates if c.levels},
        )

    def groups(self, schema: Schema) -> list[Indices]:
        """The controls that make up each axis: all of a category's, or one number."""
        owners = np.array([schema.owner(feature) for feature in self.features], np.intp)
        groups = []
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            whole = schema.covariates[owner].kind == "categorical"
            groups += [own] if whole else list(own[:, None])
        return [*groups, *(len(owners) + np.arange(len(self.learned)))[:, None]]


def absorbing_rare(study: Study, split: Split) -> SamplingDesign:
    """The design, with the flags that are no controls of h as one more fixed effect."""
    controls = np.setdiff1d(np.arange(study.schema.width), study.schema.values(split))
    flags = np.intersect1d(controls, _rare(study))
    flags = np.union1d(flags, np.intersect1d(controls, study.schema.gaps(split)))
    if not len(flags):
        return study.design
    codes = np.unique(study.d[:, flags], axis=0, return_inverse=True)[1]
    return study.design.absorbing(codes.ravel())


def shortlist(groups: list[Indices], controls: Array, x: Array, y: Array) -> list[Indices]:
    """The groups that get an axis. The others keep their lines.

    They are those whose line, square or product with x goes best with x or with y.
    """
    groups = [group for group in groups if len(group) <= _MAX_LEVELS]
    if len(groups) <= _SHORTLIST:
        return groups
    targets = standardized(np.column_stack([x, y]))
    left = targets[:, 1] - targets[:, 0] * np.mean(targets[:, 0] * targets[:, 1])
    targets[:, 1] = left / max(left.std(), 1e-9)
    strength = np.sum((standardized(controls * targets[:, :1]).T @ targets[:, 1:]) ** 2, axis=1)
    for shape in (controls, standardized(controls**2)):
        strength += np.sum((shape.T @ targets) ** 2, axis=1)
    best = np.argsort([-strength[group].max() for group in groups], kind="stable")[:_SHORTLIST]
    return [groups[j] for j in sorted(best)]


def _related(study: Study, features: Indices) -> Indices:
    """The features whose correlation with x or y is beyond the largest that chance would give."""
    targets = standardized(study.design.within(np.column_stack([study.x, study.y])))
    values = standardized(study.design.within(study.d[:, features]))
    strength = np.max((values.T @ targets) ** 2, axis=1) / study.rows
    best = np.argsort(-strength)[:MAX_CONTROLS]
    return np.sort(features[best[strength[best] > 2 * np.log(len(features))]])


def _levels(column: Column) -> tuple[float, ...]:
    return *column.codes.values(), *[np.nan] * column.has_gaps


def _rare(study: Study) -> Indices:
    """The features in which all but a few rows are the same, so that a weight would be theirs."""
    d = study.d
    same = np.maximum(np.sum(d == d.min(axis=0), axis=0), np.sum(d == d.max(axis=0), axis=0))
    return np.union1d(np.flatnonzero(len(d) - same < MIN_POOLED_ROWS), Rarity.of(study).features)
