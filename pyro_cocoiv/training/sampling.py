"""From posterior draws of Z to columns that an IV estimator can use.

Each fold has its own latent coordinates, so raw draws cannot be pooled. Their predictions of the
treatment can, and those are the instruments.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.representation import Representation
from pyro_cocoiv.training.sites import AtMeans

_CHUNK = 8192
_REFERENCE_ROWS = 4096
_MAX_POOLS = 256


def chunks(rows: int) -> Iterator[slice]:
    """Slices small enough that the networks' activations stay in bounded memory."""
    return (slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK))


@torch.no_grad()
def posterior_z(networks: Networks, d: Array, draws: int | None = None) -> Array:
    """The first network's posterior mean of z (rows, z_dim), or draws (draws, rows, z_dim)."""
    pair, pieces = networks.pairs[0], []
    with isolated(networks.seed, networks.device):
        for rows in chunks(len(d)):
            chunk = networks.tensor(d[rows])
            if draws is not None:
                pieces.append(torch.stack([pair.draw(chunk)[0] for _ in range(draws)]))
                continue
            # A guide with no closed-form mean still draws, so average over its draws.
            with AtMeans():
                means = [pair.draw(chunk)[0] for _ in range(2)]
                while not torch.equal(*means[:2]) and len(means) < networks.spec.settings.draws:
                    means.append(pair.draw(chunk)[0])
            pieces.append(torch.stack(means).mean(0))
    return torch.cat(pieces, dim=-2).double().cpu().numpy()


def represent(networks: Networks, d: Array) -> Representation:
    """What the networks make of the rows ``d`` of the study that they were trained on.

    One pair gives the posterior mean of z. Several give :func:`predictions`, each row's from the
    pair that never saw it.
    """
    if not networks.pairs:
        return Representation.empty(len(d))
    if len(networks.pairs) == 1:
        z = pd.DataFrame(posterior_z(networks, d)).add_prefix("z")
        return replace(Representation.empty(len(d)), instruments=z)
    parts = []
    for number, reference in enumerate(reference_rows(networks, d)):
        held_out = np.flatnonzero(networks.fold == number)
        parts.append(predictions(networks, number, d[held_out], reference).set_axis(held_out))
    return _as_representation(pd.concat(parts).sort_index())


def mean_predictions(networks: Networks, d: Array, references: Sequence[Array]) -> Representation:
    """:func:`predictions` for new rows, averaged over the pairs."""
    each = [predictions(networks, number, d, rows) for number, rows in enumerate(references)]
    return _as_representation(pd.concat(each).groupby(level=0).mean())


@torch.no_grad()
def outcome_predictions(networks: Networks, d: Array) -> Array:
    """Each pair's ``outcome`` of :func:`predictions` (pairs, rows), at the guide's mean of C."""
    values = networks.tensor(d)
    with isolated(networks.seed, networks.device), AtMeans():
        each = [
            pair.model.outcome_dist(values.new_zeros(len(d)), pair.draw(values)[1]).mean
            for pair in networks.pairs
        ]
    return torch.stack(each).double().cpu().numpy()


@torch.no_grad()
def latent_predictions(networks: Networks, d: Array, fold: Indices) -> Array:
    """E[x | z], E[x | z, c] and E[y | x = 0, c] (rows, 3), at the means of each row's fold's guide.

    They are zero if there are no networks.
    """
    result = np.zeros((len(d), 3))
    with isolated(networks.seed, networks.device), AtMeans():
        for number, pair in enumerate(networks.pairs):
            model, own = pair.model, np.flatnonzero(fold == number)
            for rows in (own[part] for part in chunks(len(own))):
                z, c = pair.draw(networks.tensor(d[rows]))
                heads = model.treatment_from_z_dist(z), model.treatment_from_zc_dist(z, c)
                each = [head.mean for head in (*heads, model.outcome_dist(c.new_zeros(len(c)), c))]
                result[rows] = torch.stack(each, dim=1).cpu().numpy()
    return result


def reference_rows(networks: Networks, d: Array) -> list[Array]:
    """For each pair, some of the rows that it trained on."""
    seen = map(networks.training_rows, range(len(networks.pairs)))
    return [d[rows[:: len(rows) // _REFERENCE_ROWS + 1]] for rows in seen]


@torch.no_grad()
def pooled_references(networks: Networks, d: Array) -> list[Array]:
    """Stand-ins for :func:`reference_rows` that are nobody's: means of rows with similar Z."""
    pooled = []
    for pair, rows in zip(networks.pairs, reference_rows(networks, d), strict=True):
        with isolated(networks.seed, networks.device):
            z = pair.draw(networks.tensor(rows))[0].cpu().numpy()
        # A balanced tree keeps neighbours together, in runs whose count is a power of two.
        count = 2 ** int(np.log2(np.clip(len(rows) / MIN_POOLED_ROWS, 1, _MAX_POOLS)))
        pools = np.array_split(KDTree(z, leafsize=1).indices, count)
        pooled.append(np.array([rows[pool].mean(axis=0) for pool in pools]))
    return pooled


@torch.no_grad()
def predictions(networks: Networks, number: int, d: Array, reference: Array) -> pd.DataFrame:
    """Four columns from one pair, each averaged over posterior draws.

    ``z_prediction`` is E[x | z]. ``z_contrast`` is f(x | z, c) − E f(x | z′, c), which adds how
    z and c interact. ``baseline`` is E f(x | z′, c). z′ is the Z of a random ``reference`` row.
    ``outcome`` is E[y | x, c] at an encoded treatment of zero, and so reads the controls alone.
    """
    pair, draws = networks.pairs[number], networks.spec.settings.draws
    from_z, from_zc = pair.model.treatment_from_z_dist, pair.model.treatment_from_zc_dist
    pieces = []
    with isolated(networks.seed + number, networks.device):
        others = pair.draw(networks.tensor(reference))[0]
        # Subtracting z′'s own, known, main effect removes most of the Monte Carlo noise.
        main_effect = from_z(others).mean
        main_effect = main_effect - main_effect.mean()

        def baseline(c: Tensor) -> Tensor:
            chosen = torch.randint(len(others), (len(c),), device=c.device)
            return from_zc(others[chosen], c).mean - main_effect[chosen]

        for rows in chunks(len(d)):
            chunk = networks.tensor(d[rows])
            total: dict[str, Tensor] = defaultdict(partial(chunk.new_zeros, len(chunk)))
            for _ in range(draws):
                z, c = pair.draw(chunk)
                with pair.model.z_head.remembering():
                    total["z_prediction"] += from_z(z).mean
                    joint = from_zc(z, c).mean
                # Two separate baselines: shared noise would tie the instrument to the control.
                total["z_contrast"] += joint - baseline(c)
                total["baseline"] += baseline(c)
                total["outcome"] += pair.model.outcome_dist(chunk.new_zeros(len(chunk)), c).mean
            pieces.append(pd.DataFrame({k: (v / draws).cpu().numpy() for k, v in total.items()}))
    return pd.concat(pieces, ignore_index=True).astype(float)


def _as_representation(table: pd.DataFrame) -> Representation:
    return Representation(table[["z_prediction", "z_contrast"]], table[["baseline", "outcome"]])
