"""The same rows under other priors, or under later rules. Nothing is trained."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd

from pyro_cocoiv.data.arguments import check_exclusion
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.training.representation import Representation


def under(estimation: Estimation, priors: Priors) -> Estimation:
    """The stages again under other priors, with no outcome model.

    The networks serve only if the instruments and the rows stay the same.
    """
    method, study = estimation.method, replace(estimation.study, priors=priors)
    if estimation.roles.posterior.verdict == "unchecked":
        raise InputError("The paper's method has no priors to vary.")
    check_exclusion(priors, study.schema, study.instruments)
    if replace(priors, effect=None) == replace(estimation.study.priors, effect=None):
        return replace(estimation, study=study, posterior=None)
    study, roles = method.identify(study.again, estimation.roles.unmixing)
    same = (roles.split, study.rows) == (estimation.roles.split, estimation.study.rows)
    representation = estimation.representation if same else Representation.empty(study.rows)
    return Estimation.of(method, study, roles, representation, estimation.seed)


def neighbouring_priors(question: Question, effect: Effect) -> dict[str, Priors]:
    """The user's priors, then beliefs on either side of those that could matter here."""
    priors, changes = question.priors, list[dict]()
    if priors.effect is not None:
        mean, sd = priors.effect
        changes += [{"effect": prior} for prior in (None, (mean, 3 * sd), (mean, sd / 3))]
    elif effect.std_error is not None:
        # Sceptics, who expect no effect: mildly, and as firmly as the data speak.
        changes += [{"effect": (0.0, float(f"{k * effect.std_error:.2g}"))} for k in (10, 3, 1)]
    if not question.instruments:
        changes += [{"no_instrument": chance} for chance in (0.1, 0.9)]
        changes += [{"violation": priors.violation * k} for k in (0.5, 2)]
    named = {
        ", ".join(f"{k}={v}" for k, v in change.items()): replace(priors, **change)
        for change in changes
    }
    return {"as fitted": priors, **named}


def prior_table(priors: Mapping[str, Priors], answer: Callable[[Priors], Effect]) -> pd.DataFrame:
    """The verdict, instruments, estimate and interval, with a row for each set of priors."""
    if not isinstance(priors, Mapping) or not all(isinstance(p, Priors) for p in priors.values()):
        raise InputError(
            "priors must map names to Priors, as in {'sceptic': Priors(effect=(0, 1))}."
        )
    rows = [
        (e.verdict, e.instruments, e.estimate, *e.interval) for e in map(answer, priors.values())
    ]
    columns = ["verdict", "instruments", "estimate", "lower", "upper"]
    return pd.DataFrame(rows, pd.Index(priors, name="priors"), columns).astype({"estimate": float})
