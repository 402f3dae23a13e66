"""The verdict of releases 0.1 and 0.2 on a split of the columns."""

from collections.abc import Collection, Sequence
from math import hypot, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from pyro_cocoiv.storage.legacy.moments import Moments
from pyro_cocoiv.storage.legacy.plan import implied_regressors
from pyro_cocoiv.storage.legacy.regression import Controls, Estimate, FirstStage, Interval
from pyro_cocoiv.storage.legacy.response import Response
from pyro_cocoiv.storage.legacy.study import Content, Study
from pyro_cocoiv.storage.legacy.terms import control_values, evaluate

_SETTLED = 0.95
_WEAK_F = 23.1


class _Rival(NamedTuple):
    """The slope that other columns give, in encoded units and without the bend."""

    instruments: Collection[int]
    probability: float | None
    estimate: float
    interval: Interval


class Assessment:
    """The evidence about the saved split, in encoded units.

    Attributes
    ----------
    regressors, pooling
        The fixed terms, and the weights (terms' columns, few) that pool their instruments.
    stage, response
        Those of the estimate. They use Z too, unless the fixed instruments are ``weak``.
    """

    def __init__(self, study: Study, content: Content) -> None:
        roles, d, design = content["roles"], study.d, study.design
        self._study, self._split, self._posterior = study, roles["split"], roles["posterior"]
        self.regressors = regressors = implied_regressors(content)
        values = control_values(regressors, d)
        controls = Controls(design, values, study.x)
        self._terms = FirstStage(controls, evaluate(regressors["instruments"], d))
        self.stage, self.pooling = self._terms.pooled(content["networks"]["seed"])
        self.response = self._fixed = Response(study, self.stage, roles["bend"])
        self._strength = Moments(self.stage, self._fixed.y).first_stage_f
        self.weak = self._strength < _WEAK_F
        if not self.weak:
            controls = Controls(design, np.hstack([values, study.learned_controls]), study.x)
            instruments = np.hstack([study.learned_instruments, self.stage.instruments])
            self.stage = FirstStage(controls, instruments)
            self.response = Response(study, self.stage, roles["bend"])
        self._estimate = self.response.average_derivative()
        # What the bend adds to a slope to make it an average derivative.
        self._offset = self._estimate.value - self.response.slope.value
        self._moments = Moments(self._terms, self._fixed.y)
        self._test = self._moments.overidentification()
        self._explanations = [
            _Rival(*(each[key] for key in _Rival._fields))
            for each in self._posterior["explanations"]
        ]

    def effect(self) -> Content:
        """The effect in the user's units, in the keys of format 3."""
        study, estimate, declared = self._study, self._estimate, self._study.question["instruments"]
        pieces = [estimate.interval]
        if self.weak:
            kept = list(map(self._shifted, self._moments.anderson_rubin_set()))
            # With several terms the set shrinks when they disagree, which is not precision.
            pieces = _merged(kept + pieces if self._moments.count > 1 else kept)
        conditional = _hull(pieces)
        doubts, rivals = self._failed_tests(conditional)
        if rivals:
            pieces = [_hull(pieces + [self._shifted(rival.interval) for rival in rivals])]
        if declared:
            settled, reason = True, self._declared_reason()
        else:
            settled, reason, reach = self._reading(conditional)
            low, high = _hull([*pieces, reach])
            ends = [(low, pieces[0][1]), (pieces[-1][0], high)] if settled else [(low, high)]
            pieces = _merged(pieces + ends)
            rivals += self._explanations[1:]
        if not all(map(isfinite, conditional)):
            doubts.append("The instruments are too weak to bound the effect.")
        if doubts:
            reason = " ".join(doubts if settled else [reason, *doubts])
        return {
            **reported(study, estimate, pieces, conditional, self.response.spread),
            "verdict": "identified" if settled and not doubts else "ambiguous",
            "reason": reason,
            "instruments": study.names(self._split),
            "rivals": [
                {
                    "columns": study.names(rival.instruments),
                    "probability": rival.probability,
                    "estimate": (rival.estimate + self._offset) * study.unit,
                    "interval": _scaled(self._shifted(rival.interval), study.unit),
                }
                for rival in rivals
            ],
            "first_stage_f": self._strength,
            "weak": self.weak,
            "overidentification": self._test,
            "probability": None if declared else self._explanations[0].probability,
        }

    def _reading(self, conditional: Interval) -> tuple[bool, str, Interval]:
        """Whether the inferred roles are settled, why, and how far their doubt reaches."""
        leading, none = self._posterior["explanations"][0], self._posterior["no_instrument"]
        # The conditional interval, plus in quadrature the spread among the splits that agree.
        margins, value = [], self._estimate.value
        for side, end in enumerate(conditional):
            pooled, single = (
                leading[key][side] - leading["estimate"] for key in ("pooled_interval", "interval")
            )
            extra = sqrt(max(0.0, pooled**2 - single**2)) if pooled * single > 0 else 0.0
            margins.append(hypot(end - value, extra))
        reach, names = (value - margins[0], value + margins[1]), self._listed(self._split)
        if leading["probability"] >= _SETTLED:
            reason = (
                f"{leading['sources']} independent sources ({names}) agree on one effect."
                if leading["sources"] > 1
                else f"Only one source ({names}) passes for an instrument. No independent one "
                "confirms it, so check that it makes sense as one."
            )
            return True, reason, reach
        reason = "Different columns, taken as the instruments, give different effects."
        if none > 1 - none - leading["probability"]:
            reason = f"There may be no valid instrument (probability {none:.2f})."
        others = self._posterior["explanations"][1:]
        spanned = [self._posterior, *(each for each in others if each["probability"] >= 0.02)]
        return False, reason, _hull([reach, *(self._shifted(each["interval"]) for each in spanned)])

    def _failed_tests(self, conditional: Interval) -> tuple[list[str], list[_Rival]]:
        """The tests that contradict the split: each in a sentence, and the slopes at stake."""
        doubts, rivals, fixed = [], [], self._fixed.slope
        if self._test is not None and self._test["p_value"] < 0.001:
            doubts.append(
                "The data contradict the instruments: their terms give different effects."
            )
            rivals += self._extreme_terms()
        if abs(self.response.slope.value - fixed.value) > 3 * fixed.std_error:
            doubts.append("The learned instruments disagree with the columns' own terms.")
            rivals.append(_Rival(self._split, None, fixed.value, fixed.interval))
        if (declared := set(self._study.question["instruments"])) and self._explanations:
            rival, leading = self._explanations[0], self._posterior["explanations"][0]
            low, high = self._shifted(rival.interval)
            apart = low > conditional[1] or high < conditional[0]
            agreed = leading["probability"] >= _SETTLED and leading["sources"] > 1
            if agreed and apart and not declared.issubset(rival.instruments):
                doubts.append(
                    "The data contradict the declared instruments: "
                    f"{self._listed(rival.instruments)} agree on another effect."
                )
                rivals.append(rival)
        return doubts, rivals

    def _extreme_terms(self) -> list[_Rival]:
        """The three lowest and highest slopes from one column of a term, where its F is over 10."""
        rivals, controls, x = [], self._terms.controls, self._terms.x
        for term in self.regressors["instruments"]:
            values = evaluate([term], self._study.d)
            for column, novel in zip(values.T, controls.partial(values).T, strict=True):
                if (novel @ x) ** 2 / (novel @ novel + 1e-12) > 10 * x.var():
                    slope = FirstStage(controls, column[:, None]).two_stage(self._fixed.y)
                    rivals.append(_Rival(term["columns"], None, slope.value, slope.interval))
        rivals.sort(key=lambda rival: rival.estimate)
        del rivals[3:-3]
        return rivals

    def _declared_reason(self) -> str:
        declared = f"You declared {self._listed(self._split)}"
        if self._test is None:
            return f"{declared}, and with one term there is nothing to test it against."
        if (p_value := self._test["p_value"]) < 0.05:
            return f"{declared}. Their terms agree poorly (p = {p_value:.2g})."
        return f"{declared}, and the data do not contradict that."

    def _listed(self, positions: Collection[int]) -> str:
        names = self._study.names(positions)
        more = f" and {len(names) - 8} more" if len(names) > 8 else ""
        return ", ".join(map(str, names[:8])) + more

    def _shifted(self, slopes: Interval) -> Interval:
        return slopes[0] + self._offset, slopes[1] + self._offset


def reported(
    study: Study, estimate: Estimate, pieces: list[Interval], conditional: Interval, spread: float
) -> Content:
    """An encoded estimate and confidence set in the user's units, with their breakdown value."""
    interval = _scaled(_hull(pieces), study.unit)
    return {
        "estimate": estimate.value * study.unit,
        "std_error": estimate.std_error * study.unit,
        "interval": interval,
        "confidence_set": [_scaled(piece, study.unit) for piece in pieces],
        "conditional_interval": _scaled(conditional, study.unit),
        "breakdown": max(interval[0], -interval[1], 0.0) * spread,
    }


def _hull(pieces: Sequence[Interval]) -> Interval:
    return min(low for low, _ in pieces), max(high for _, high in pieces)


def _merged(pieces: Sequence[Interval]) -> list[Interval]:
    union: list[Interval] = []
    for piece in sorted(pieces):
        union.append(_hull([union.pop(), piece]) if union and piece[0] <= union[-1][1] else piece)
    return union


def _scaled(interval: Interval, unit: float) -> list[float]:
    return [float(end * unit) for end in interval]
