"""What the rows of a cluster share beyond their columns, as random effects."""

from collections.abc import Collection, Hashable

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.absorbing import nested, recoded
from pyro_cocoiv.regression.gaussian import totals
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, Indices, principal_axes
from pyro_cocoiv.simulation.groups import judge_codes
from pyro_cocoiv.simulation.layout import Shock


def cluster_shocks(
    study: Study, split: frozenset[int], groups: Collection[Hashable], members: Indices
) -> list[tuple[Shock, Array]]:
    """What each row's cluster adds to the instruments' index and to each target's error.

    ``members`` (rows,) numbers the clusters. There are no shocks if a fixed effect or a judge lies
    within the clusters, since those already hold what a cluster shares.
    """
    schema, design = study.schema, study.design
    for codes in (judges := judge_codes(study, groups)).values():
        design = design.absorbing(codes)
    effects = () if design.absorbed is None else map(recoded, design.absorbed.T)
    if members.max() + 1 == study.rows or any(nested(codes, members) for codes in effects):
        return []
    controls = design.basis(study.d[:, schema.features(set(schema.positions) - split - {*judges})])
    z, root = study.d[:, schema.features(split - {*judges})], design.root[:, None]
    net = design.partial(z, controls)
    x, y = (design.partial(own, controls) for own in (study.treatments, study.y[:, None]))
    index = net @ (slopes := _slopes(net, x))
    read = np.hstack([index, x - index])

    def shocks(values: Array, regressors: Array) -> Array:
        """The effects in ``values``, less any chance tie that would move the regressors' slopes."""
        effects = _random_effects(values / root, members)
        means = (totals(regressors / root, members) / np.bincount(members)[:, None])[members]
        weighted = (regressors * root).T
        return effects - means @ _slopes(weighted @ means, weighted @ effects)

    # An instrument that is constant in each cluster is itself drawn once for each.
    varies = [not nested(members, np.unique(own, return_inverse=True)[1]) for own in z.T]
    found: dict[Shock, Array] = {
        "instrument shock": _random_effects(net[:, varies] @ slopes[varies] / root, members),
        "treatment shock": shocks(x - index, index),
        "outcome shock": shocks(y - read @ _slopes(read, y), read),
    }
    return [(role, own) for role, values in found.items() for own in values.T if own.any()]


def _slopes(regressors: Array, targets: Array) -> Array:
    return np.asarray(np.linalg.lstsq(regressors, targets, rcond=1e-8)[0], float)


def _random_effects(values: Array, members: Indices) -> Array:
    """One draw (rows, any) from the posterior of each cluster's normal effects on ``values``.

    The clusters' means would vary more than the effects do, and their shrunk means less. A draw
    has the effects' own covariance, which is estimated by the analysis of variance.
    """
    rows, sizes = len(values), np.bincount(members)[:, None]
    values = values - values.mean(axis=0)
    covariance = values.T @ values / rows
    whitener = principal_axes(covariance)
    means = totals(values @ whitener, members) / sizes
    # Along these axes the effects are independent, and so are the rows' own errors.
    shares, axes = np.linalg.eigh(means.T @ (sizes * means) / rows)
    within = ((1 - shares) * rows / (rows - len(sizes))).clip(min=RANK_TOLERANCE)
    between = (shares * rows - (len(sizes) - 1) * within) / (rows - np.sum(sizes**2) / rows)
    kept = 1 - within / (within + sizes * between.clip(min=0))
    # Lots are drawn in the order of the clusters' values, so that their labels change nothing.
    noise = np.random.default_rng(0).normal(size=means.shape)
    noise = noise[np.bincount(members, values[:, -1]).argsort().argsort()]
    effects = kept * (means @ axes) + np.sqrt(kept * within / sizes) * noise
    return (effects @ (covariance @ whitener @ axes).T)[members]
