"""Scores of an outcome model's posterior: how well it predicts, and how near it is to NUTS's."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.regression.linalg import Array

_DRAWS = 200
_SPOTS = np.linspace(0.02, 0.98, 49)


def posterior_scores(posterior: OutcomePosterior, exact: OutcomePosterior | None) -> dict[str, Any]:
    """How the draws were made, their ``outcome_score``, and their distance from ``exact`` ones.

    The score is the expected log p(outcome | the rest) of a new row, by WAIC.
    """
    how, pointwise = posterior.draws.diagnostics, posterior.thinned(_DRAWS).log_likelihood()
    by_row = logsumexp(pointwise, 0) - np.log(len(pointwise)) - pointwise.var(axis=0)
    scores = {
        "method": how.sampler,
        "holds": not posterior.failure,
        "posterior_k": how.pareto_k,
        "doubt": posterior.moment_check.doubt,
        "outcome_score": float(posterior.table.design.mean(by_row)),
    }
    gaps = dict.fromkeys(["nuts_gap", "nuts_spread", "worst_gap", "worst_site"], np.nan)
    if exact is None or not exact.converged:
        return scores | gaps
    own, theirs = ({**p.draws.latents, **p.draws.derived} for p in (posterior, exact))
    distances = {name: _distance(own[name], theirs[name]) for name in own}
    worst, spread = max(distances, key=distances.__getitem__), exact.effect().std()
    return scores | {
        "nuts_gap": (posterior.effect().mean() - exact.effect().mean()) / spread,
        "nuts_spread": posterior.effect().std() / spread,
        "worst_gap": distances[worst],
        "worst_site": worst,
    }


def _distance(draws: Array, exact: Array) -> float:
    """The largest mean gap between an element's quantiles, in the ``exact`` standard deviations."""
    own, theirs = (np.quantile(values, _SPOTS, axis=(0, 1)) for values in (draws, exact))
    return float(
        np.max(np.abs(own - theirs).mean(axis=0) / exact.std(axis=(0, 1)).clip(min=1e-300))
    )
