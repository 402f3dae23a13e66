"""From posterior draws of Z to columns that an IV estimator can use.

Each fold has its own latent coordinates, so raw draws cannot be pooled. Their predictions of the
treatment can, and those are the instruments.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pyro_cocoiv.linalg import Array
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.elbo import AtMeans
from pyro_cocoiv.training.isolation import isolated

_CHUNK = 8192
_REFERENCE_ROWS = 4096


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


def out_of_fold_predictions(networks: Networks, d: Array) -> Array:
    """:func:`predictions` for the study's own rows, each from the pair that never saw it."""
    result = np.empty((len(d), 3))
    for number in range(len(networks.pairs)):
        own = networks.fold == number
        result[own] = predictions(networks, number, d[own], d)
    return result


@torch.no_grad()
def predictions(networks: Networks, number: int, d: Array, study_d: Array) -> Array:
    """Three columns from one pair, each averaged over posterior draws.

    They are E[x | z]; the contrast f(x | z, c) − E f(x | z′, c), which adds how z and c
    interact; and the baseline E f(x | z′, c), a control. z′ is the Z of a random training row.
    """
    pair, draws = networks.pairs[number], networks.spec.settings.draws
    from_z, from_zc = pair.model.treatment_from_z_dist, pair.model.treatment_from_zc_dist
    seen = networks.training_rows(number)
    reference = study_d[seen[:: len(seen) // _REFERENCE_ROWS + 1]]
    pieces = []
    with isolated(networks.seed + number, networks.device):
        others = pair.draw(networks.tensor(reference))[0]
        # Subtracting z′'s own, known, main effect removes most of the Monte Carlo noise.
        main_effect = from_z(others).mean - from_z(others).mean.mean()

        def baseline(c: Tensor) -> Tensor:
            chosen = torch.randint(len(others), (len(c),), device=c.device)
            return from_zc(others[chosen], c).mean - main_effect[chosen]

        for rows in chunks(len(d)):
            chunk = networks.tensor(d[rows])
            total = chunk.new_zeros(len(chunk), 3)
            for _ in range(draws):
                z, c = pair.draw(chunk)
                # Two separate baselines: shared noise would tie the instrument to the control.
                total += torch.stack(
                    [from_z(z).mean, from_zc(z, c).mean - baseline(c), baseline(c)], dim=1
                )
            pieces.append(total / draws)
    return torch.cat(pieces).double().cpu().numpy()
