"""Held-out scores of a model and its guide, and each column's influence on Z."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_cocoiv.criticism.export import log_jacobians
from pyro_cocoiv.criticism.observed import Observed, Part
from pyro_cocoiv.outcomes.inference.importance import pareto_k
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.elbo import log_ratios, traces
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.sites import AtMeans, in_rows, sample_sites

_PARETO_ROWS = 200


@torch.no_grad()
def held_out_scores(observed: Observed, draws: int) -> pd.Series:
    """Mean scores per row, from weights w = p(d, latents) / q(latents | d) at ``draws`` draws.

    ``elbo`` is the mean of log w, and ``log_likelihood`` is the log of the mean of w, both in the
    user's units. Each factor has its loss, and ``pareto_k`` is a median over rows.
    """
    networks, rows = observed.networks, len(observed.d)
    weights = np.empty((2, draws, rows))
    factors: dict[str, float] = defaultdict(float)
    with isolated(networks.seed, networks.device):
        for part in observed.parts():
            each = []
            for run in part.repeated(draws):
                ratios, terms = _log_weights(run)
                each.append(ratios.cpu().numpy())
                for name, term in terms.items():
                    factors[name] += term * len(run.positions) / rows / draws
            weights[..., part.positions] = np.hstack(each).reshape(2, draws, -1)
    as_trained, proper = torch.from_numpy(weights + log_jacobians(observed)["d"])
    with torch.device("cpu"):
        shapes = [pareto_k(row) for row in as_trained.T[:: max(1, rows // _PARETO_ROWS)]]
    return pd.Series(
        {
            "elbo": float(as_trained.mean()),
            "log_likelihood": float(proper.logsumexp(0).mean()) - math.log(draws),
            **factors,
            "pareto_k": float(np.median(shapes)),
        }
    )


@torch.no_grad()
def treatment_scores(observed: Observed, draws: int) -> Array:
    """Each row's log p(x | z) in the user's units, with z summed out over the guide.

    Noise for Z fits the covariates as well as anything, and cannot fit this.
    """
    networks, scores = observed.networks, np.empty(len(observed.d))
    with isolated(networks.seed, networks.device):
        for part in observed.parts():
            pair, each = part.pair, []
            for d, x, *_ in (run.batch for run in part.repeated(draws)):
                each.append(pair.model.treatment_from_z_dist(pair.draw(d)[0]).log_prob(x))
            total = torch.cat(each).view(draws, -1).logsumexp(0)
            scores[part.positions] = total.cpu().numpy() - math.log(draws)
    return scores + log_jacobians(observed)["treatment"]


def influence(observed: Observed) -> pd.Series:
    """The mean of |∂z/∂d| at the posterior mean, by covariate (the paper's Figure 3)."""
    study, networks = observed.study, observed.networks
    total = np.zeros(observed.d.shape[1])
    with isolated(networks.seed, networks.device), torch.enable_grad(), AtMeans():
        for part in observed.parts():
            d = part.batch.d.requires_grad_()
            z = part.pair.draw(d)[0]
            for coordinate in z.sum(0):
                # With no instrument, Z reads no column.
                (gradient,) = torch.autograd.grad(
                    coordinate, d, retain_graph=True, materialize_grads=True
                )
                total += gradient.abs().sum(0).numpy(force=True) / z.shape[1] / len(observed.d)
    means = {
        name: total[study.schema.features([j])].mean() for j, name in enumerate(study.schema.names)
    }
    return pd.Series(
        [means.get(name, 0.0) for name in study.covariates], study.labels, name="influence"
    )


def _log_weights(part: Part) -> tuple[Tensor, dict[str, float]]:
    """log p − log q for each row (2, rows), and the factors as losses per row.

    The first weight is the model as trained. Its p(z | d) has seen the row, so it is no density
    for d. The second uses the paper's p(z), the mean of p(z | d′) over training rows, and is.
    """
    model, rows = part.pair.model, len(part.positions)
    model_trace, guide_trace = traces(model.forward, part.pair.guide.forward, *part.batch)
    sites = dict(sample_sites(model_trace))
    ratio, factors = torch.zeros_like(part.batch.d[:, 0]), {}
    for name, log_ratio, _ in log_ratios(model_trace, guide_trace):
        if name != "d" and name in sites and sites[name]["is_observed"]:
            factors[name] = -float(log_ratio.sum()) / rows
        elif name not in (known := {**guide_trace.nodes, **sites}) or in_rows(known[name]):
            ratio = ratio + log_ratio
    z = sites["z"]["value"]
    by_reference = model.z_dist(part.reference).log_prob(z.unsqueeze(-2))
    marginal = by_reference.logsumexp(-1) - math.log(by_reference.shape[-1])
    return torch.stack([ratio, ratio - sites["z"]["fn"].log_prob(z) + marginal]), factors
