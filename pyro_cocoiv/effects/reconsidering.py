"""The same rows under other priors."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd

from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.priors import Priors


def neighbouring_priors(analysis: Checked) -> dict[str, Priors]:
    """The user's priors, then beliefs on either side of those that could matter here."""
    study, priors, effect = analysis.study, analysis.study.priors, analysis.headline()
    changes: list[dict] = []
    if priors.effect is not None:
        mean, sd = priors.effect
        changes += [{"effect": own} for own in (None, (mean, 3 * sd), (mean, sd / 3))]
    elif effect.std_error is not None:
        # Sceptics, who expect no effect: mildly, and as firmly as the data speak.
        changes += [{"effect": (0.0, float(f"{k * effect.std_error:.2g}"))} for k in (10, 3, 1)]
    if study.candidates:
        changes += [{"candidate_violation": priors.candidate_violation * k} for k in (0.5, 2)]
    elif not study.instruments:
        changes += [{"no_instrument": chance} for chance in (0.1, 0.9)]
    if not study.instruments:
        changes += [{"direct_effect": priors.direct_effect * k} for k in (0.25, 4)]
    named = {
        ", ".join(f"{k}={v}" for k, v in own.items()): replace(priors, **own) for own in changes
    }
    return {"as fitted": priors, **named}


def prior_table(
    priors: Mapping[str, Priors], answer: Callable[[Priors], Checked], level: float
) -> pd.DataFrame:
    """One row for each set of priors."""
    if not isinstance(priors, Mapping) or not all(isinstance(p, Priors) for p in priors.values()):
        raise InputError(
            "priors must map names to Priors, as in {'sceptic': Priors(effect=(0, 1))}."
        )
    effects = (answer(own).at(level).headline() for own in priors.values())
    rows = [(own.verdict, own.instruments, own.estimate, *own.interval) for own in effects]
    columns = ["verdict", "instruments", "estimate", "lower", "upper"]
    return pd.DataFrame(rows, pd.Index(priors, name="priors"), columns).astype({"estimate": float})
