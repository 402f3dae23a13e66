"""Put an estimate, the role posterior and the tests together into one honest answer."""

from dataclasses import replace
from math import isfinite

from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.findings.effect import Effect, Rival
from pyro_cocoiv.moments.heterogeneity import extreme_columns
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.overidentification import overidentification
from pyro_cocoiv.moments.score import Test
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.intervals import Interval, hull, merged, scaled
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.reading import Explanation, Reading, Verdict, at_level
from pyro_cocoiv.support.numerals import p_is

_POORLY = 0.05
# These choose only the words for a set that is already unbounded.
_FEW_DOF, _SEEMS_STRONG = 10, 10


def judge(
    roles: Roles, specification: Specification, estimate: Estimate, score: Test, level: float
) -> Effect:
    """The answer for an ``estimate`` in encoded units, with the doubts that the table leaves.

    Its interval covers the ``score``'s set given the instruments, any rivals that contradict them
    and, unless they were declared, the role posterior's own interval.
    """
    study, shift = specification.study, specification.shift
    posterior, declared = at_level(roles.posterior, level), bool(study.instruments)
    verdict: Verdict = "identified" if declared else posterior.verdict
    reason = _declared(specification) if declared else posterior.reason
    pieces = conditional = score.confidence_set(level)
    doubts, rivals = _failed_tests(posterior, specification, hull(conditional), verdict, level)
    if rivals:
        pieces = (hull([*pieces, *(rival.interval for rival in rivals)]),)
    if not declared:
        low, high = hull([*pieces, _shifted(posterior.interval, shift)])
        whole = verdict == "ambiguous" or not any(map(isfinite, posterior.interval))
        ends = [(low, high)] if whole else [(low, pieces[0][1]), (pieces[-1][0], high)]
        pieces = merged([*pieces, *ends])
        rivals += (_rival(specification, other) for other in posterior.explanations[1:])
    if not all(map(isfinite, hull(conditional))):
        doubts.append(_unbounded(specification))
    if doubts:
        earlier = [] if verdict == "identified" else [reason]
        verdict, reason = "ambiguous", " ".join([*earlier, *doubts])

    unit = study.schema.effect_unit
    return Effect(
        verdict=verdict,
        reason=f"{reason} {specification.remark}".strip(),
        estimate=estimate.value * unit,
        interval=scaled(hull(pieces), unit),
        confidence_set=tuple(scaled(piece, unit) for piece in pieces),
        instruments=study.names(roles.split),
        std_error=estimate.std_error * unit,
        conditional_interval=scaled(hull(conditional), unit),
        rivals=tuple(
            replace(rival, estimate=rival.estimate * unit, interval=scaled(rival.interval, unit))
            for rival in rivals
        ),
        estimand=specification.estimand,
        varies_with=specification.varies_with,
        first_stage_f=specification.first_stage_f,
        pooled_f=specification.pooled_f,
        weak=specification.weak,
        method="Anderson-Rubin",
        conditional_p_value=score.p_value(),
        level=level,
        probability=None if declared else posterior.explanations[0].probability,
        overidentification=specification.overidentification,
    ).with_breakdown(specification.instrument_spread)


def unchecked(
    specification: Specification, estimate: Estimate, score: Test, reason: str, level: float
) -> Effect:
    """A published method's answer, which takes its learned Z on trust, and as strong.

    The interval is Wald's, as published. No such method has clusters, so those get the score's.
    """
    unit, wald = specification.study.schema.effect_unit, specification.study.design.clusters is None
    interval = scaled(estimate.interval(level) if wald else hull(score.confidence_set(level)), unit)
    p_value = estimate.p_value if wald else score.p_value()
    return Effect(
        verdict="unchecked",
        reason=reason,
        estimate=estimate.value * unit,
        interval=interval,
        confidence_set=(interval,),
        std_error=estimate.std_error * unit,
        conditional_interval=interval,
        first_stage_f=specification.first_stage_f,
        method="Wald" if wald else "Anderson-Rubin",
        overidentification=overidentification(specification.moments),
        p_value=p_value if all(map(isfinite, interval)) else 1.0,
        conditional_p_value=p_value,
        level=level,
    ).with_breakdown(specification.instrument_spread)


def _failed_tests(
    posterior: Reading,
    specification: Specification,
    conditional: Interval,
    verdict: Verdict,
    level: float,
) -> tuple[list[str], list[Rival]]:
    """The tests that contradict the instruments, each in a sentence, and the effects at stake."""
    study, shift, doubts, rivals = specification.study, specification.shift, [], []
    # An unconfirmed reading has paid for columns that disagree, and bounds only candidates' effect.
    if (verdict != "unconfirmed" or study.candidates) and specification.contradicted:
        doubts.append(
            "The instruments contradict each other: they give different effects. Either some "
            "are invalid, or they move people whose effects differ."
        )
        extremes = extreme_columns(specification.stage.moments, specification.by_column)
        for columns, slope in extremes:
            alone = slope.shifted(shift)
            rivals.append(Rival(study.names(columns), None, alone.value, alone.interval(level)))
    if study.instruments and posterior.verdict == "identified":
        rival = _rival(specification, inferred := posterior.explanations[0])
        apart = rival.interval[0] > conditional[1] or rival.interval[1] < conditional[0]
        if apart and not study.instruments <= inferred.instruments:
            doubts.append(
                f"The data contradict the declared instruments: {listed(rival.columns)} "
                "agree on another effect."
            )
            rivals.append(rival)
    return doubts, rivals


def _declared(specification: Specification) -> str:
    names = listed(specification.study.names(specification.split))
    test = specification.overidentification
    poorly = test is not None and test.p_value < _POORLY
    study = specification.study
    if study.priors.exclusion and not specification.textbook:
        doubted = listed(study.priors.exclusion)
        text = f"You declared {names}, with a prior on the direct effect of {doubted}."
        return f"{text} They agree poorly, even so." if poorly else text
    if test is None and len(study.schema.treatments) > 1:
        return f"You declared {names}, and they cannot be tested against each other."
    if len(specification.split) == 1:
        limit = "cannot be tested" if test is None else "can be tested only between its levels"
        text = f"You declared {names}, and one instrument {limit}."
        return f"{text} Its levels give different effects, which are averaged." if poorly else text
    if test is None:
        return f"You declared {names}. There are too few rows or clusters to compare them."
    if poorly:
        return f"You declared {names}. They agree poorly ({p_is(test.p_value)})."
    return f"You declared {names}, and they agree with each other."


def _unbounded(specification: Specification) -> str:
    schema, score = specification.study.schema, specification.score
    unit = "rows" if specification.study.design.clusters is None else "clusters"
    weakest = int(score.strength.argmin())
    if weakest and score.strength[0] > _SEEMS_STRONG:
        return (
            f"The instruments move {schema.treatments[weakest].name} too little to hold it fixed, "
            f"so they do not bound the effect of {schema.treatment.name} either."
        )
    if score.dof[0] < (_FEW_DOF if specification.first_stage_f > _SEEMS_STRONG else 1):
        return (
            f"The instruments vary in too few {unit} to bound the effect: about "
            f"{score.dof[0] + 1:.0f} hold their variation."
        )
    if len(schema.treatments) > 1:
        return (
            f"The instruments move {schema.treatment.name} too little, apart from the other "
            "treatments, to bound its effect."
        )
    return "The instruments are too weak to bound the effect."


def _rival(specification: Specification, explanation: Explanation) -> Rival:
    names, shift = specification.study.names(explanation.instruments), specification.shift
    interval = _shifted(explanation.interval, shift)
    return Rival(names, explanation.probability, explanation.estimate + shift, interval)


def _shifted(slopes: Interval, shift: float) -> Interval:
    return slopes[0] + shift, slopes[1] + shift
