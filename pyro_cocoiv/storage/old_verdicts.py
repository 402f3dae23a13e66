"""The verdict that releases 0.1 and 0.2 drew from a saved role posterior.

Their files hold the posterior and not the findings, so their rule is needed to open them whole.
"""

from dataclasses import replace
from math import hypot, sqrt
from typing import Any

from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.effects.analysis import Checked
from pyro_cocoiv.estimators.intervals import Interval, hull
from pyro_cocoiv.roles.reading import Reading

_IDENTIFIED = 0.95
_SPANNED = 0.02


def as_reported(analysis: Checked, posterior: dict[str, Any]) -> Checked:
    """The same analysis, with the verdict, reason and interval that its release gave the roles."""
    found = replace(analysis.found, roles=_reading(analysis, posterior))
    return Checked(analysis.study, found, analysis.learned, analysis.seed)


def _reading(analysis: Checked, posterior: dict[str, Any]) -> Reading:
    roles, study = analysis.found.roles, analysis.study
    if not analysis.found.split:
        reason = (
            "Every column that moves the treatment also seems to reach the outcome another way, or "
            "is too closely tied to the other columns to pass for an instrument."
            if posterior["relevant"]
            else "No column that could be an instrument moves the treatment by more than chance."
        )
        return replace(roles, verdict="no_instrument", reason=reason)
    if not roles.explanations:
        return roles
    leading = posterior["explanations"][0]
    settled, several = leading["probability"] >= _IDENTIFIED, leading["sources"] > 1
    if study.instruments:
        return replace(roles, verdict="identified" if settled and several else "ambiguous")
    interval, names = _widened(analysis, leading), listed(study.names(analysis.found.split))
    if settled:
        reason = (
            f"{leading['sources']} independent sources ({names}) agree on one effect."
            if several
            else f"Only one source ({names}) passes for an instrument. No independent one confirms "
            "it, so check that it makes sense as one."
        )
        return replace(roles, verdict="identified", reason=reason, interval=interval)
    reason = "Different columns, taken as the instruments, give different effects."
    if roles.no_instrument > 1 - roles.no_instrument - leading["probability"]:
        reason = f"There may be no valid instrument (probability {roles.no_instrument:.2f})."
    rivals = [own.interval for own in roles.explanations[1:] if own.probability >= _SPANNED]
    return replace(roles, reason=reason, interval=hull([interval, roles.interval, *rivals]))


def _widened(analysis: Checked, leading: dict[str, Any]) -> Interval:
    """The conditional slopes, plus in quadrature the spread among the splits that agree."""
    effect, unit = analysis.effect(), analysis.study.schema.effect_unit
    assert effect.estimate is not None
    assert effect.conditional_interval is not None
    ends, slope = [], effect.estimate / unit - analysis.assessment("both").bend
    for side, end in enumerate(effect.conditional_interval):
        pooled, own = (
            leading[k][side] - leading["estimate"] for k in ("pooled_interval", "interval")
        )
        extra = sqrt(max(0.0, pooled**2 - own**2)) if pooled * own > 0 else 0.0
        ends.append(slope + (2 * side - 1) * hypot((end - effect.estimate) / unit, extra))
    return ends[0], ends[1]
