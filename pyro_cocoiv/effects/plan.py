"""What the default adds to the stated model, and why.

The instrument columns always enter as they are. A function of them, fixed or learned, joins them
only if the controls have been chosen for it too, if it buys precision, and if it estimates the
same effect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.compliers import Compliers, binary_feature, fit_compliers
from pyro_cocoiv.effects.controls import ControlTerms, depends_on_controls
from pyro_cocoiv.estimators.bootstrap import FEW_UNITS, effective_units
from pyro_cocoiv.estimators.curvature import instruments_confirm
from pyro_cocoiv.estimators.diagnostics import WEAK_F, effective_f
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.linalg import Array, orthonormal, residual
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.regressors import FEW_TERMS, Regressors, pooled
from pyro_cocoiv.roles.terms import Term

# What speaks against richer instruments, beside simple ones with the same controls, if anything.
Objection = Callable[[Problem, Problem], str]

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
    bends
        Whether the response's bend, if one was found, is used.
    """

    fixed: Regressors
    compliers: Compliers | None
    z_columns: tuple[str, ...]
    z_controls: tuple[Term, ...]
    z_refusal: str
    bends: bool = True

    @property
    def with_z(self) -> Regressors:
        """``fixed``, with the controls for the learned instruments."""
        return replace(self.fixed, controls=(*self.fixed.controls, *self.z_controls))

    def stripped(self, refusal: str) -> "Plan":
        """The stated model's columns, with no term, Z or bend added."""
        plain = tuple(t for t in self.fixed.instruments if t.plain)
        fixed = Regressors(plain, (), self.fixed.linear_controls)
        z_controls = self.with_z.controls if self.z_columns else ()
        refusal = refusal if self.z_columns else self.z_refusal
        return Plan(fixed, None, self.z_columns, z_controls, refusal, bends=False)

    def changed(self, change: Callable[[Term], Term]) -> "Plan":
        """The same plan with each term changed."""
        z_controls = tuple(map(change, self.z_controls))
        return replace(self, fixed=self.fixed.changed(change), z_controls=z_controls)


def make_plan(study: Study, found: Identification, learned: Learned, seed: int) -> Plan:
    """Choose the terms for what the bend leaves of the outcome, if they still show that bend."""
    if found.curvature is None:
        return _choose(study, found, learned, seed, _objection)
    plan = _choose(replace(study, y=found.curvature.straightened), found, learned, seed, _objection)
    offered = Regressors.of(study, found.terms, found.split)
    # A curve in a control that the role step's terms missed can pass for one in the treatment.
    # Inferred roles rest on the bend, so they keep it.
    adjusted = replace(offered, controls=(*offered.controls, *plan.fixed.controls))
    if not study.instruments or instruments_confirm(found.curvature, adjusted.problem(study)):
        return plan
    return replace(_choose(study, found, learned, seed, _objection), bends=False)


def plan_for_varying_effects(
    study: Study, found: Identification, learned: Learned, seed: int
) -> Plan:
    """The plan for a model of how the effect varies, which is what would give another average.

    It has no bend either, since an effect that varies with a control can pass for one.
    """
    return replace(_choose(study, found, learned, seed, _no_gain), bends=False)


def _choose(
    study: Study, found: Identification, learned: Learned, seed: int, objection: Objection
) -> Plan:
    split, offered = found.split, Regressors.of(study, found.terms, found.split)
    plain = tuple(term for term in offered.instruments if term.plain)
    linear = [t for t in found.terms if t.linear and len(t.columns) == 1 and not t.columns & split]
    candidates = ControlTerms(study, linear)
    stated = Regressors(plain, (), offered.linear_controls)
    # While this is held, the steps below share its span of the controls.
    problem = stated.problem(study)
    summary = _few_columns(problem)
    adjusted = candidates.adjust(stated, summary)
    fixed = adjusted.regressors
    problem = fixed.problem(study)
    tied = depends_on_controls(problem.with_instruments(summary))

    compliers, refusal = None, ""
    if (feature := binary_feature(study, split)) is not None:
        refusal = "a binary instrument has no shape to learn"
        if tied and not adjusted.determining and study.schema.treatment.kind == "binary":
            compliers = fit_compliers(study, feature, problem)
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

    if learned.instruments.empty:
        return Plan(fixed, compliers, (), (), "no networks were trained")
    # The contrast is centred on random rows' Z, which is its mean only if no control shifts Z.
    z_columns = ("z_prediction",) if tied else tuple(learned.instruments)
    z = learned.instruments[list(z_columns)].to_numpy()
    for_z = candidates.adjust(fixed, np.hstack([summary, z]))
    if for_z.determining:
        refusal = refusal or "the controls determine it"
    z_controls = for_z.regressors.controls[len(fixed.controls) :]
    refusal = refusal or _z_refusal(study, fixed, for_z.regressors, z, learned, seed, objection)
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

    def earns(problem: Problem) -> bool:
        simple = problem.with_instruments(plain.instrument_values(study.d))
        return not objection(
            *(own.with_instruments(pooled(own, seed)[0]) for own in (simple, problem))
        )

    if not earns(problem := richer.problem(study)):
        return plain
    adjusted = candidates.adjust(richer, np.hstack([summary, _few_columns(problem, 1)]))
    unchanged = len(adjusted.regressors.controls) == len(richer.controls)
    if adjusted.determining or not (unchanged or earns(adjusted.regressors.problem(study))):
        return plain
    return adjusted.regressors


def _z_refusal(
    study: Study,
    fixed: Regressors,
    with_z: Regressors,
    z: Array,
    learned: Learned,
    seed: int,
    objection: Objection,
) -> str:
    terms = fixed.problem(study)
    terms = terms.with_instruments(pooled(terms, seed)[0])
    # What Z seems to add to so little signal may be chance, and these tests need fixed columns.
    if effective_f(terms) < WEAK_F or effective_units(terms) < FEW_UNITS:
        return "the instruments are too weak or too rare to check it against"
    controls = np.hstack([with_z.problem(study).controls, learned.controls])
    simple = replace(terms, controls=controls)
    return objection(simple, simple.with_instruments(np.hstack([z, simple.instruments])))


def _no_gain(simple: Problem, richer: Problem) -> str:
    errors, weights = richer.errors, richer.slope_weights
    added = orthonormal(residual(richer.moved, simple.z)[:, None])[:, :1].ravel()
    noise = richer.x - richer.moved
    real = added.size and (added @ richer.x) ** 2 > _BEYOND_CHANCE**2 * richer.variance(
        added * noise
    )
    variances = [richer.variance(own * errors) for own in (weights, simple.slope_weights)]
    return "" if real and variances[0] <= _WORTHWHILE**2 * variances[1] else NO_GAIN


def _objection(simple: Problem, richer: Problem) -> str:
    if refusal := _no_gain(simple, richer):
        return refusal
    errors, contrast = richer.errors, richer.slope_weights - simple.slope_weights
    if (contrast @ errors) ** 2 > _BEYOND_CHANCE**2 * richer.variance(contrast * errors):
        return "it gives another effect than the columns do, as it may if effects differ"
    return ""


def _few_columns(problem: Problem, few: int = FEW_TERMS) -> Array:
    """The instruments, or if there are many, the one combination of them that 2SLS uses."""
    if problem.instruments.shape[1] <= few:
        return problem.instruments
    return problem.instruments @ (problem.z_weights @ (problem.z.T @ problem.x))[:, None]
