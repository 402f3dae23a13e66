"""The model as the user states it: the instrument columns, and linear controls."""

from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.absorbing import recoded
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.roles.terms import Split

# A categorical instrument with more levels than this is fitted as a fixed effect is.
_DENSE_LEVELS = 8


@dataclass(frozen=True)
class Columns:
    """Where in ``d`` the instruments and the controls of a ``split`` lie.

    ``sparse`` is the position among the covariates of the widest categorical instrument, if it has
    many levels. Its features are not among ``instruments``. Flags of gaps are always controls.
    """

    split: Split
    instruments: Indices
    controls: Indices
    sparse: int | None

    @classmethod
    def of(cls, study: Study, split: Split) -> "Columns":
        """Sort a study's features by role."""
        schema = study.schema
        widest = max(sorted(split), key=lambda j: len(schema.covariates[j].levels))
        sparse = widest if len(schema.covariates[widest].levels) > _DENSE_LEVELS else None
        controls = np.setdiff1d(np.arange(schema.width), schema.values(split))
        return cls(split, schema.values(split - {sparse}), controls, sparse)

    def first_stage(self, study: Study) -> FirstStage:
        """The linear first stage on these rows."""
        z, schema = study.d[:, self.instruments], study.schema
        moments = Moments.of(study.y, study.treatments, z, study.d, study.design, self.controls)
        if self.sparse is None:
            return FirstStage(moments)
        values = study.d[:, schema.features([self.sparse])]
        return FirstStage(moments, recoded(level_codes(schema.covariates[self.sparse], values)))


def level_codes(column: Column, features: Array) -> Indices:
    """Each row's position among a categorical or coded column's levels, from its features."""
    return features[:, 0].astype(np.intp) if column.kind == "coded" else features.argmax(axis=1)


def left_out_fit(study: Study, column: int) -> Array:
    """The treatments' fit (n, p) on one categorical column, each row's from the other rows.

    For judges it is their leniency, net of any fixed effects.
    """
    codes = level_codes(
        study.schema.covariates[column], study.d[:, study.schema.features([column])]
    )
    moments = Moments.of(
        study.y, study.treatments[:, :1], study.d[:, :0], study.d[:, :0], study.design
    )
    return FirstStage(moments, recoded(codes)).index.values / study.design.root[:, None]


def with_leniency(study: Study) -> Study:
    """The study with its coded instrument, if it has one, as a quantity that tables can show.

    That is the level's left-out mean of the first treatment, in that treatment's units.
    """
    schema = study.schema
    if schema.coded is None:
        return study
    d, columns = study.d.copy(order="F"), list(schema.covariates)
    d[:, schema.features([schema.coded])] = left_out_fit(study, schema.coded)
    name = columns[schema.coded].name
    columns[schema.coded] = Column(name, "continuous", scale=schema.treatment.scale)
    return replace(study, schema=replace(schema, covariates=tuple(columns)), d=d)
