"""What the default adds to the stated model, and why.

The instrument columns always enter as they are. A function of them, fixed or learned, joins them
only if the controls have been chosen for it too, if it buys precision, and if it estimates the
same effect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.bootstrap import FEW_UNITS, effective_units
from pyro_cocoiv.moments.compliers import Compliers, binary_feature, fit_compliers
from pyro_cocoiv.moments.controls import ControlTerms, depends_on_controls
from pyro_cocoiv.moments.diagnostics import WEAK_F, effective_f
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.pooling import FEW_TERMS, fixed_moments, pooled
from pyro_cocoiv.regression.linalg import Array, orthonormal, residual
from pyro_cocoiv.roles.curvature import Curvature, instruments_confirm
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.terms import Term
from pyro_cocoiv.training.representation import Representation

# What speaks against richer instruments, beside simple ones with the same controls, if anything.
Objection = Callable[[Moments, Moments], str]

NO_GAIN = "it adds too little precision"
# A function of the instruments must cut the standard error to this share of what it was.
_WORTHWHILE = 0.95
# In standard errors: what it must add to the first stage, and what it may move the estimate by.
_BEYOND_CHANCE = 3.0


@dataclass(frozen=True)
class Plan:
    """The columns that the estimators get. A saved fit keeps it, so later rules cannot change it.

    Attributes
    ----------
    fixed
        The instruments and controls that need no networks.
    compliers
        Weights that replace the one binary instrument in ``fixed``.
    z_columns, z_controls
        The learned instruments that are valid here, and the control terms that they need too.
    z_refusal
        Why the default estimate leaves them out. Empty if it uses them.
    """

    fixed: Regressors
    compliers: Compliers | None
    z_columns: tuple[str, ...]
    z_controls: tuple[Term, ...]
    z_refusal: str

    @property
    def with_z(self) -> Regressors:
        """``fixed``, with the controls for the learned instruments."""
        return replace(self.fixed, controls=(*self.fixed.controls, *self.z_controls))

    def stripped(self, refusal: str) -> "Plan":
        """The stated model's columns, with no term or Z added."""
        plain = tuple(t for t in self.fixed.instruments if t.plain)
        fixed = Regressors(plain, (), self.fixed.linear_controls)
        z_controls = self.with_z.controls if self.z_columns else ()
        refusal = refusal if self.z_columns else self.z_refusal
        return Plan(fixed, None, self.z_columns, z_controls, refusal)

    def changed(self, change: Callable[[Term], Term]) -> "Plan":
        """The same plan with each term changed."""
        z_controls = tuple(map(change, self.z_controls))
        return replace(self, fixed=self.fixed.changed(change), z_controls=z_controls)


def make_plan(
    study: Study, roles: Roles, representation: Representation, seed: int
) -> tuple[Plan, Curvature | None]:
    """Choose the terms for what the bend leaves of the outcome, if they still show that bend.

    It returns the plan, and the bend that goes with it.
    """
    if (bend := roles.curvature) is not None:
        plan = _choose(replace(study, y=bend.straightened), roles, representation, seed, _objection)
        offered = Regressors.of(study, roles.terms, roles.split)
        # A curve in a control that the role step's terms missed can pass for one in the
        # treatment. Inferred roles rest on the bend, so they keep it.
        adjusted = replace(offered, controls=(*offered.controls, *plan.fixed.controls))
        if not study.instruments or instruments_confirm(
            bend, study.x, *adjusted.values(study), study.design
        ):
            return plan, bend
    return _choose(study, roles, representation, seed, _objection), None


def plan_for_varying_effects(
    study: Study, roles: Roles, representation: Representation, seed: int
) -> Plan:
    """The plan for a model of how the effect varies, which is what would give another average.

    No bend goes with it, since an effect that varies with a control can pass for one.
    """
    return _choose(study, roles, representation, seed, _no_gain)


def _choose(
    study: Study, roles: Roles, representation: Representation, seed: int, objection: Objection
) -> Plan:
    split, offered = roles.split, Regressors.of(study, roles.terms, roles.split)
    plain = tuple(term for term in offered.instruments if term.plain)
    linear = [t for t in roles.terms if t.linear and len(t.columns) == 1 and not t.columns & split]
    candidates = ControlTerms(study, linear)
    stated = Regressors(plain, (), offered.linear_controls)
    # While this is held, the steps below share its span of the controls.
    moments = fixed_moments(study, stated)
    summary = _few_columns(moments)
    adjusted = candidates.adjust(stated, summary)
    fixed = adjusted.regressors
    moments = fixed_moments(study, fixed)
    tied = depends_on_controls(moments.span, summary)

    compliers, refusal = None, ""
    if (feature := binary_feature(study, split)) is not None:
        refusal = "a binary instrument has no shape to learn"
        if tied and not adjusted.determining and study.schema.treatment.kind == "binary":
            compliers = fit_compliers(study, feature, moments.span)
    elif adjusted.determining:
        refusal = "the controls determine the instrument, and so any function of it"
    else:
        # Where two instruments both have gaps, their product tells whether both are missing.
        gappy = len(study.schema.gaps(split)) > 0
        curved = [
            t for t in offered.instruments if not t.plain and (len(t.columns) == 1 or not gappy)
        ]
        fixed = _with_curves(study, fixed, curved, candidates, summary, seed, objection)
        refusal = "it could tell which instruments are missing" if gappy else ""

    if representation.instruments.empty:
        return Plan(fixed, compliers, (), (), "no networks were trained")
    # The contrast is centred on random rows' Z, which is its mean only if no control shifts Z.
    z_columns = ("z_prediction",) if tied else tuple(representation.instruments)
    z = representation.instruments[list(z_columns)].to_numpy()
    for_z = candidates.adjust(fixed, np.hstack([summary, z]))
    if for_z.determining:
        refusal = refusal or "the controls determine it"
    z_controls = for_z.regressors.controls[len(fixed.controls) :]
    refusal = refusal or _z_refusal(
        study, fixed, for_z.regressors, z, representation, seed, objection
    )
    return Plan(fixed, compliers, z_columns, z_controls, refusal)


def _with_curves(
    study: Study,
    plain: Regressors,
    curved: Sequence[Term],
    candidates: ControlTerms,
    summary: Array,
    seed: int,
    objection: Objection,
) -> Regressors:
    """The regressors with the instruments' ``curved`` terms, if those earn their place."""
    if not curved:
        return plain
    richer = replace(plain, instruments=(*plain.instruments, *curved))

    def earns(moments: Moments) -> bool:
        simple = moments.with_instruments(plain.instrument_values(study.d))
        return not objection(
            *(own.with_instruments(pooled(own, seed)[0]) for own in (simple, moments))
        )

    if not earns(moments := fixed_moments(study, richer)):
        return plain
    adjusted = candidates.adjust(richer, np.hstack([summary, _few_columns(moments, 1)]))
    unchanged = len(adjusted.regressors.controls) == len(richer.controls)
    if adjusted.determining or not (unchanged or earns(fixed_moments(study, adjusted.regressors))):
        return plain
    return adjusted.regressors


def _z_refusal(
    study: Study,
    fixed: Regressors,
    with_z: Regressors,
    z: Array,
    representation: Representation,
    seed: int,
    objection: Objection,
) -> str:
    terms = fixed_moments(study, fixed)
    terms = terms.with_instruments(pooled(terms, seed)[0])
    # What Z seems to add to so little signal may be chance, and these tests need fixed columns.
    if effective_f(terms) < WEAK_F or effective_units(terms) < FEW_UNITS:
        return "the instruments are too weak or too rare to check it against"
    controls = np.hstack([with_z.values(study)[1], representation.controls])
    simple = Moments.of(study.y, study.x, terms.instruments, controls, study.design)
    return objection(simple, simple.with_instruments(np.hstack([z, simple.instruments])))


def _no_gain(simple: Moments, richer: Moments) -> str:
    added, noise = orthonormal(residual(richer.fitted, simple.z)), richer.x - richer.fitted
    real = added.size and np.sum(added * richer.x) ** 2 > _BEYOND_CHANCE**2 * richer.variance(
        added * noise
    )
    errors = richer.residuals[:, None]
    variances = [richer.variance(side.slope_weights * errors) for side in (richer, simple)]
    return "" if real and variances[0] <= _WORTHWHILE**2 * variances[1] else NO_GAIN


def _objection(simple: Moments, richer: Moments) -> str:
    if refusal := _no_gain(simple, richer):
        return refusal
    errors, contrast = richer.residuals, (richer.slope_weights - simple.slope_weights)[:, 0]
    if (contrast @ errors) ** 2 > _BEYOND_CHANCE**2 * richer.variance(contrast * errors):
        return "it gives another effect than the columns do, as it may if effects differ"
    return ""


def _few_columns(moments: Moments, few: int = FEW_TERMS) -> Array:
    """The instruments, or if there are many, the one combination of them that 2SLS uses."""
    if moments.instruments.shape[1] <= few:
        return moments.instruments
    return moments.instruments @ (moments.z_weights @ (moments.z.T @ moments.x))
