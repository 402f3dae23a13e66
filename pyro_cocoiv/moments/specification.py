"""One choice of instruments and controls, ready for every estimator and test."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.diagnostics import WEAK_F, ChiSquaredTest, effective_f
from pyro_cocoiv.moments.first_stage import ROUNDING, FirstStage
from pyro_cocoiv.moments.flexible import Flexible
from pyro_cocoiv.moments.heterogeneity import modifiers
from pyro_cocoiv.moments.jackknife import Index, score_of
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.overidentification import overidentification
from pyro_cocoiv.moments.response import Response
from pyro_cocoiv.moments.score import Score, Spanning, Test
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.nonlinearity import Nonlinearity
from pyro_cocoiv.roles.terms import Split

Using = Literal["both", "z", "terms", "linear"]

_CONTRADICTED = 0.001
# With fewer degrees of freedom than this, a score test of how the effect varies is oversized.
_FEW_DOF = 20


@dataclass(frozen=True)
class Specification:
    """The moments that estimators get, and the score that their confidence set inverts.

    Attributes
    ----------
    study, split
        The rows in use, and the positions of the instrument columns, if columns are instruments.
    stage
        Those columns as they are, with this specification's controls.
    moments, score
        Their outcome is free of the ``nonlinearity``, if there is one.
    textbook
        Whether the estimate and its error are those of 2SLS on the columns, and not the score's.
    by_column
        Each instrument column's positions and its own instruments (n, any), for comparing the
        columns with each other.
    estimand, remark
        Whose effect the estimate is, and anything that its reason should add.
    index
        The left-out instruments of ``score``, unless they are the columns of ``stage``.
    """

    study: Study
    split: Split
    stage: FirstStage
    moments: Moments
    score: Score
    textbook: bool
    nonlinearity: Nonlinearity | None = None
    by_column: Sequence[tuple[Split, Array]] = ()
    estimand: str = ""
    remark: str = ""
    index: Index | None = None

    @classmethod
    def stated(cls, study: Study, split: Split, stage: FirstStage) -> "Specification":
        """Textbook 2SLS. Raises ``InputError`` if there are too few instruments."""
        return cls(study, split, stage, stage.stated, score_of(stage.moments, stage.index), True)

    @classmethod
    def indexed(
        cls, study: Study, split: Split, stage: FirstStage, index: Index
    ) -> "Specification":
        """The estimate with one constructed instrument for each treatment.

        A left-out fit of no strength can put the estimate anywhere. So, as Fuller's estimator does,
        it falls back on the fit to all the rows as the strength vanishes. The score does not.
        """
        score = score_of(stage.moments, index)
        values = index.values + (index.fitted - index.values) / (1 + score.strength.min() ** 2)
        return cls(study, split, stage, stage.explicit(values), score, False, index=index)

    @classmethod
    def on_trust(cls, study: Study, instruments: Array, controls: Array) -> "Specification":
        """Instruments (n, any) that belong to no column, as a published method learns them."""
        moments = Moments.of(study.y, study.treatments, instruments, controls, study.design)
        return cls.stated(study, frozenset(), FirstStage(moments))

    @cached_property
    def response(self) -> Response:
        """The 2SLS response curve of the first treatment."""
        return Response(self.moments, self.nonlinearity)

    @property
    def shift(self) -> float:
        """What the nonlinearity adds to a slope to make it an average derivative."""
        return self.response.shift

    @property
    def slope(self) -> Estimate:
        """The 2SLS estimate without the nonlinearity, with the standard error that is reported."""
        slope = self.response.slope
        return slope if self.textbook else replace(slope, std_error=float(self.score.std_errors[0]))

    def tested(self, estimate: Estimate, curved: bool) -> tuple[Estimate, Test]:
        """An estimator's answer with the error that its sandwich lacks, and the score for its set.

        An estimator that fits no curve has the estimand of 2SLS, and so the same set. One that is
        ``curved`` moves the set to its own average derivative. The nonlinearity's shape comes from
        a control function, so the set also keeps all that it would hold without one.
        """
        slope, target = (
            self.response.slope,
            estimate if curved else self.response.average_derivative(),
        )
        beyond = max(0.0, target.std_error**2 - slope.std_error**2)
        lacking = self.slope.std_error**2 - slope.std_error**2
        variance = max(
            estimate.std_error**2 + lacking, min(estimate.std_error, self.slope.std_error) ** 2
        )
        estimate = replace(estimate, std_error=float(np.sqrt(variance)))
        score = self.score.shifted(target.value - slope.value, beyond)
        if not self.shift or self.nonlinearity is None or self.index is None:
            return estimate, score
        moments = self.stage.moments
        whole = moments.with_outcome(moments.outcome + self.nonlinearity(self.study.x))
        return estimate, Spanning(score, score_of(whole, self.index))

    @cached_property
    def first_stage_f(self) -> float:
        """The effective F of the instrument columns, given the other treatments."""
        return effective_f(self.stage)

    @cached_property
    def pooled_f(self) -> float | None:
        """The F of the one index that stands for them. None if that is the one column itself."""
        stage = self.stage
        cross = stage.fitted.T @ stage.moments.targets
        same = stage.spare < ROUNDING and np.allclose(Moments.solve(cross), self.score.estimates)
        return None if same else float(self.score.strength[0])

    @property
    def weak(self) -> bool:
        """Whether F is so low that the estimate may be far from normal."""
        return (self.first_stage_f if self.pooled_f is None else self.pooled_f) < WEAK_F

    @property
    def fragile(self) -> bool:
        """Whether the instruments are weak, or a few clusters or rows hold their variation."""
        design = self.study.design
        even_rows = design.rows / np.mean(design.root**4)
        return self.weak or min(self.score.dof[0], even_rows) < _FEW_DOF

    @cached_property
    def overidentification(self) -> ChiSquaredTest | None:
        """Hansen's J between the instrument columns or, if there is only one, its levels."""
        if not self.by_column:
            return None
        values = np.hstack([values for _, values in self.by_column])
        return overidentification(self.stage.moments.with_instruments(values))

    @property
    def contradicted(self) -> bool:
        """Whether two or more instrument columns clearly give different effects."""
        test = self.overidentification if len(self.split) > 1 else None
        return test is not None and test.p_value < _CONTRADICTED

    @cached_property
    def varies_with(self) -> tuple[Hashable, ...]:
        """The controls along which the effect clearly differs. Fragile instruments show none."""
        several = len(self.study.schema.treatments) > 1
        return () if self.fragile or several else modifiers(self.study, self.moments, self.split)

    @property
    def instrument_spread(self) -> float:
        """How far one standard deviation of the combined instrument moves the first treatment.

        With several treatments, it is the combination that moves none of the others.
        """
        fitted = self.moments.fitted
        spread = np.linalg.pinv(fitted.T @ fitted / len(fitted))[0, 0] ** -0.5
        return float(spread * self.study.schema.treatment.scale)


@dataclass(frozen=True)
class Specifications:
    """What the moments stage returns: a specification for each value of ``using``.

    Attributes
    ----------
    study
        The rows as tables read them. Under ``split="latent"`` its covariates are the latents and
        the declared controls, and a coded instrument is its leniency.
    choices
        Each specification, or in its place the reason why there is none.
    model
        The flexible model behind the default, if it has one.
    tabled
        The choice whose regressions the tables of coefficients show.
    """

    study: Study
    choices: Mapping[Using, Specification | str]
    model: Flexible | None = None
    tabled: Using = "linear"

    @classmethod
    def none(cls, study: Study, reason: str) -> "Specifications":
        """No instrument was found."""
        return cls(study, dict.fromkeys(get_args(Using), reason))

    @classmethod
    def only_z(cls, z: Specification, refusal: str) -> "Specifications":
        """The instruments are learned, and no column is one. ``refusal`` says so."""
        return cls(z.study, {"both": z, "z": z, "terms": refusal, "linear": refusal}, None, "z")

    def get(self, using: Using = "both") -> Specification | None:
        """One specification, if there is one."""
        return None if isinstance(choice := self.choices[using], str) else choice

    def __getitem__(self, using: Using) -> Specification:
        """One specification. Raises ``InputError`` with the reason if there is none."""
        if isinstance(choice := self.choices[using], str):
            raise InputError(choice if self.get() else f"This fit found no instrument. {choice}")
        return choice


def require_using(using: Using) -> Using:
    """Refuse a name that is no choice of instruments."""
    if using not in get_args(Using):
        raise InputError(f"using must be one of {get_args(Using)}, not {using!r}.")
    return using
