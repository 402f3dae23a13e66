"""One choice of instruments and controls, ready for every estimator and test."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.anderson_rubin import AndersonRubin
from pyro_cocoiv.moments.compliers import binary_feature
from pyro_cocoiv.moments.confidence import Confidence
from pyro_cocoiv.moments.controls import depends_on_controls
from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.moments.heterogeneity import modifiers
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.pooling import pooled
from pyro_cocoiv.moments.response import Response, straighten
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.curvature import Curvature
from pyro_cocoiv.roles.terms import Split, evaluate

Using = Literal["both", "z", "terms", "linear"]

_CONTRADICTED = 0.001


@dataclass(frozen=True)
class Specification:
    """The moments that estimators get, with what the verdict needs to know about them.

    Attributes
    ----------
    study
        The rows in use.
    moments
        Their outcome is free of the ``curvature``, if there is one.
    confidence
        The fixed instruments, on which the confidence set rests.
    by_column
        Each instrument column's positions and its own instruments (n, any), for comparing the
        columns with each other. It is empty if no column is taken for an instrument.
    estimand
        Whose effect the estimate is, in words.
    """

    study: Study
    moments: Moments
    confidence: Confidence
    curvature: Curvature | None = None
    by_column: Sequence[tuple[Split, Array]] = ()
    estimand: str = ""

    @classmethod
    def planned(
        cls, study: Study, instruments: Instruments, curvature: Curvature | None, seed: int
    ) -> "Specification":
        """The default, with all that the instruments' plan adds."""
        plan, terms = instruments.plan, straighten(instruments.term_by_term, curvature)
        confidence = Confidence.of(terms, terms.with_instruments(instruments.fixed.instruments))
        owners = [term.columns for term in plan.fixed.instruments if term.linear]
        by_column = []
        for owner in owners:
            values = evaluate([t for t in plan.fixed.instruments if t.columns == owner], study.d)
            if len(owners) > 1 and len(owner) == 1 and values.shape[1] > 1:
                # Levels and curves of one column may well move people with different effects.
                values = pooled(terms.with_instruments(values), seed, few=1)[0]
            by_column.append((owner, values))
        estimand = _estimand(study, frozenset().union(*owners), terms, plan.compliers is not None)
        moments = straighten(instruments.default, curvature)
        return cls(study, moments, confidence, curvature, by_column, estimand)

    @classmethod
    def textbook(cls, study: Study, split: Split) -> "Specification":
        """The split's columns and linear controls, on the rows that have them all.

        Raises
        ------
        InputError
            If those rows are too few, or the instruments do not vary in them.
        """
        study, schema = study.complete_rows(), study.schema
        z, w = (study.d[:, schema.values(side)] for side in (split, schema.positions - split))
        moments = Moments.of(study.y, study.x, z, w, study.design)
        by_column = [(frozenset([j]), study.d[:, schema.values([j])]) for j in sorted(split)]
        estimand = _estimand(study, split, moments, False)
        return cls(study, moments, Confidence.of(moments), None, by_column, estimand)

    @classmethod
    def on_trust(cls, study: Study, instruments: Array, controls: Array) -> "Specification":
        """Instruments (n, any) that belong to no column, as a published method learns them."""
        moments = Moments.of(study.y, study.x, instruments, controls, study.design)
        return cls(study, moments, Confidence.of(moments))

    def estimated_from(self, moments: Moments) -> "Specification":
        """The same tests and confidence set, around an estimate from other moments."""
        return replace(self, moments=straighten(moments, self.curvature))

    @property
    def split(self) -> Split:
        """The positions of the instrument columns."""
        return frozenset().union(*(columns for columns, _ in self.by_column))

    @cached_property
    def response(self) -> Response:
        """The 2SLS response curve."""
        return Response(self.moments, self.curvature)

    @cached_property
    def bend(self) -> float:
        """What the curvature adds to a slope to make it an average derivative."""
        return self.response.average_derivative().value - self.response.slope.value

    @cached_property
    def overidentification(self) -> ChiSquaredTest | None:
        """Hansen's J between the instrument columns or, if there is only one, its levels."""
        first, *others = self.split
        if not others and self.study.schema.covariates[first].kind != "categorical":
            return None
        values = np.hstack([values for _, values in self.by_column])
        return AndersonRubin(self.confidence.terms.with_instruments(values)).overidentification()

    @property
    def contradicted(self) -> bool:
        """Whether two or more instrument columns clearly give different effects."""
        test = self.overidentification if len(self.split) > 1 else None
        return test is not None and test.p_value < _CONTRADICTED

    @cached_property
    def varies_with(self) -> tuple[Hashable, ...]:
        """The controls along which the effect clearly differs. Weak instruments show none."""
        if self.confidence.method != "Wald":
            return ()
        return modifiers(self.study, self.confidence.pooled, self.split)

    @property
    def instrument_spread(self) -> float:
        """How far one standard deviation of the combined instrument moves the treatment."""
        return float(np.sqrt(np.mean(self.moments.fitted**2)) * self.study.schema.treatment.scale)


@dataclass(frozen=True)
class Specifications:
    """What the moments stage returns: a specification for each value of ``using``.

    Attributes
    ----------
    study
        The rows as the estimators read them. Under ``split="latent"`` its covariates are the
        latents and the declared controls.
    choices
        Each specification, or in its place the reason why there is none.
    instruments
        The evaluated plan behind the default, if it has one.
    learned
        The moments with only the instruments that come from Z, however weak they are.
    """

    study: Study
    choices: Mapping[Using, Specification | str]
    instruments: Instruments | None = None
    learned: Moments | None = None

    @classmethod
    def none(cls, study: Study, reason: str) -> "Specifications":
        """No instrument was found."""
        return cls(study, dict.fromkeys(get_args(Using), reason))

    @classmethod
    def only_z(cls, z: Specification, refusal: str) -> "Specifications":
        """The instruments are learned, and no column is one. ``refusal`` says so."""
        return cls(
            z.study, {"both": z, "z": z, "terms": refusal, "linear": refusal}, None, z.moments
        )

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


def _estimand(study: Study, split: Split, moments: Moments, weighted: bool) -> str:
    x = study.schema.treatment
    if binary_feature(study, split) is None:
        return f"a weighted average of the effects on those whose {x.name} the instruments move"
    compliers = f"compliers, whose {x.name} is moved by {study.names(split)[0]}"
    weights = ["how far it moves them"] * (x.kind != "binary")
    if not weighted and depends_on_controls(moments.span, moments.instruments):
        weights.append("how uncertain their controls leave the instrument")
    text = f"the average effect on {compliers}"
    return f"{text}, weighted by {' and '.join(weights)}" if weights else text
