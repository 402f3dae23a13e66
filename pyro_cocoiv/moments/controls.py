"""The controls' curves and products, shrunk by the evidence for them.

A function of the controls biases the estimate only if it is in both the instrument and the
outcome. So the layer gets the outcome's blocks, and also the instruments' own curved mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.blocks import Block, control_blocks, features, sharp_blocks, unranked_curve
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.shortlist import Sample
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer, totals
from pyro_cocoiv.regression.linalg import (
    RANK_TOLERANCE,
    Array,
    Indices,
    Mask,
    any_whitener,
    unit_columns,
)
from pyro_cocoiv.roles.terms import Polynomial

# How strongly the prior favours an idle block: see ``Features.variances``. A missed curve in the
# outcome is a bias, so it is least there.
OUTCOME_CAUTION, CAUTION = 2.0, 3.0
# The least n·λ of the curve in a cut-off's running variable. Its cubic term then has a prior
# scale of two standard errors, which is as large as one can be and still go unseen.
_UNSEEN_TREND = 300.0
# That curve's λ rests on two or three coefficients, and too small a one is a bias.
_TREND_MARGIN = 10.0


@dataclass(frozen=True)
class CurvedMean:
    """E[z | w] beyond the linear controls, for some columns z (n, k).

    Attributes
    ----------
    features
        Its curved part (n, k or 0), scaled for :meth:`Layer.shrunk`.
    surprise
        z less all of it.
    blocks
        Those that it is made of.
    """

    features: Array
    surprise: Array
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class Curves:
    """The blocks on offer for the controls of a study.

    Attributes
    ----------
    instruments
        The instrument columns (n, k), standardised and weighted.
    ruled
        Which of those are fixed rules of the controls, such as a cut-off or a product.
    trends
        Which features are the curve of a control in which such a rule jumps.
    """

    study: Study
    blocks: Sequence[Block]
    features: Features
    instruments: Array
    ruled: Mask
    trends: Mask

    @classmethod
    def of(cls, study: Study, stage: FirstStage, controls: Indices, sample: Sample) -> "Curves":
        """The blocks of the ``controls``, which are positions in ``d``, given the stated model."""
        moments, z = stage.moments, stage.moments.standard_instruments
        blocks = sample.shortlist(_offered(sample.study, sample.moments, controls))
        offered, curved = features(moments.layer, blocks, study.d), _rank_curves(blocks)
        ruled, running = _rules(study, stage, list(curved), offered)
        # The rank of max(w, 0) jumps where a cut-off in w does, and would swallow it.
        net = moments.layer.residual(z[:, ruled])
        jumping = [j for j, k in curved.items() if _spanned(offered, offered.block == k, net).any()]
        for j in jumping:
            blocks[curved[j]] = unranked_curve(study, j)
        offered = features(moments.layer, blocks, study.d) if jumping else offered
        trends = np.isin(offered.block, [curved[feature] for feature in running])
        return cls(study, blocks, offered, z, ruled, trends)

    def mean_of(self, layer: Layer, z: Array) -> CurvedMean:
        """E[z | w] beyond ``layer``, for columns z (n, k).

        A curve too faint to be seen in the outcome still biases an instrument that follows it
        (Hahn, Carvalho, Puelz and He 2018). So the outcome is always allowed this one, at a prior
        scale that makes it as large beside the outcome's noise as it is beside z's.
        """
        variances = self.features.variances(layer, z, CAUTION)
        fit = layer.shrunk(self.features.scaled(variances))
        if not variances.any():
            return CurvedMean(z[:, :0], fit.residual(z), ())
        blocks = sharp_blocks(self.study, list(_rank_curves(self.blocks)), fit.residual(z))
        sharp = features(layer, blocks, self.study.d)
        sharpness = sharp.variances(fit, z, CAUTION)
        fit = fit.shrunk(sharp.scaled(sharpness))
        surprise = fit.residual(z)
        means = fit.curves(surprise) - layer.curves(surprise)
        noise = np.sqrt(np.mean(surprise**2, axis=0).clip(min=RANK_TOLERANCE))
        used = *in_use(self.blocks, self.features, variances), *in_use(blocks, sharp, sharpness)
        return CurvedMean(means / noise, surprise, used)

    def for_outcome(self, stage: FirstStage) -> Array:
        """Each feature's λ in y − x·β, given a first stage with the instruments' curved mean."""
        start, variances = stage.moments.layer, np.zeros(len(self.trends))
        linear, floor = Layer(start.design, start.bases[:1]), _UNSEEN_TREND / self.study.rows
        # Under a rule the first estimate may be far off, so it takes two rounds.
        for _ in range(2 if self.ruled.any() else 1):
            fitted = stage.with_layer(start.shrunk(self.features.scaled(variances))).fitted
            # With the first stage free, a wrong effect can neither pass for a curve nor hide one.
            layer, error = linear.flat(unit_columns(fitted)), stage.moments.error(fitted)
            variances = self.features.variances(layer, error, OUTCOME_CAUTION)
            variances = np.where(self.trends, _TREND_MARGIN * variances + floor, variances)
        return variances


def in_use(blocks: Sequence[Block], offered: Features, variances: Array) -> tuple[Block, ...]:
    """The blocks to which the evidence has given a scale."""
    return tuple(blocks[number] for number in np.unique(offered.block[variances > 0]))


def _offered(study: Study, moments: Moments, controls: Indices) -> list[Block]:
    z = moments.standard_instruments
    index = z @ np.linalg.lstsq(moments.layer.residual(z), moments.x, rcond=None)[0]
    targets, root = np.hstack([index, moments.targets]), moments.design.root[:, None]
    slopes = moments.span.slopes(index) / moments.span.scale[:, None]
    return control_blocks(
        study, controls, targets / root, moments.layer.residual(targets) * root, slopes
    )


def _rank_curves(blocks: Sequence[Block]) -> dict[int, int]:
    """By position in ``d``, the number of the block that is a curve in that feature's rank."""
    first = (block.transforms[0] for block in blocks)
    return {curve.feature: k for k, curve in enumerate(first) if isinstance(curve, Polynomial)}


def _spanned(curves: Features, used: Mask, net: Array) -> Mask:
    """Of which columns of ``net`` (n, any) the ``used`` features leave a share under 1/√n."""
    ridge = RANK_TOLERANCE * len(net) * np.eye(used.sum())
    weights = any_whitener(curves.gram[np.ix_(used, used)] + ridge, 0.0)
    explained = np.sum((weights.T @ (curves.values.T @ net)[used]) ** 2, axis=0)
    return explained >= np.sum(net**2, axis=0) * (1 - len(net) ** -0.5)


def _rules(
    study: Study, stage: FirstStage, smooth: Sequence[int], curves: Features
) -> tuple[Mask, set[int]]:
    """Which instruments the controls determine, and the controls in which one of them jumps.

    A rule is a sum of ``curves``, such as age times schooling, or a function of one of the
    ``smooth`` controls, such as a cut-off. The share of it left unexplained is then of order 1/n,
    where any other instrument's is of order 1. The line is drawn at 1/√n. It reads neither the
    treatment nor the outcome, so no interval needs to allow for it.
    """
    design, z = study.design, stage.moments.instruments
    net = stage.moments.partial(z)
    limit, running = np.sum(net**2, axis=0) / np.sqrt(study.rows), set()
    ruled = spanned = _spanned(curves, curves.block >= 0, net)
    for j in smooth:
        _, level, counts = np.unique(study.d[:, j], return_inverse=True, return_counts=True)
        means = totals(z, level) / counts[:, None]
        steps = np.sum(np.diff(means, axis=0) ** 2, axis=0) / 2 * design.rows / design.units
        follows = np.sum((z - means[level]) ** 2, axis=0) + steps <= limit
        ruled = ruled | follows
        running |= {j} if np.any(follows & ~spanned) else set()
    return ruled, running
