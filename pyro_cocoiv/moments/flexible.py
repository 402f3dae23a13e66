"""The default model: the stated one, with blocks of features whose scales the evidence sets.

    y − x·β = effects + linear(w) + curves(w) + ε
    x       = effects + linear(w) + curves(w) + linear(z) + curves(z, w) + v

When every scale is zero, it is the textbook model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.blocks import Block
from pyro_cocoiv.moments.compliers import Compliers, binary_feature
from pyro_cocoiv.moments.controls import CAUTION, CurvedMean, Curves, in_use
from pyro_cocoiv.moments.first_stage import ROUNDING, FirstStage
from pyro_cocoiv.moments.jackknife import Index
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.shapes import Shapes, averaged, why_shapeless
from pyro_cocoiv.moments.shortlist import Sample
from pyro_cocoiv.moments.stated import Columns
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer
from pyro_cocoiv.regression.linalg import Array, unit_columns

# What was added (its kind and its name), and the first treatment's estimate once it was.
Addition = tuple[str, str, float]

_NAMED, _MANY_COLUMNS = 2, 20


@dataclass(frozen=True)
class Flexible:
    """The fitted model.

    Attributes
    ----------
    stated, stage
        The instrument columns as they are: with linear controls, and with their curves too.
    index
        The instrument for each treatment that the whole first stage gives.
    additions
        The steps from the textbook estimate to that of ``index``.
    control_blocks, shapes, learned
        The blocks that have a scale, and the columns of the representation that have one.
    shapeless
        Why no function of the instruments was offered. Empty if they were.
    compliers
        The weights that stand in place of one binary instrument.
    curves
        The controls' fitted curves (n, any) in the treatments, the outcome and the index.
    """

    stated: FirstStage
    stage: FirstStage
    index: Index
    additions: tuple[Addition, ...]
    control_blocks: tuple[Block, ...]
    shapes: Shapes
    shapeless: str
    compliers: Compliers | None
    curves: Array
    learned: tuple[str, ...] = ()


def flexible(study: Study, columns: Columns, stated: FirstStage, *, wary: bool = True) -> Flexible:
    """Fit the model, starting from the ``stated`` one with its linear controls.

    If it is ``wary``, functions of the instruments give way where they imply another effect than
    the columns themselves do. A model of how the effect varies wants them all the same.
    """
    linear, x = stated.moments.layer, stated.moments.targets[:, 1:]
    sample, root = Sample.of(study, stated.moments), study.design.root[:, None]
    curves = Curves.of(study, stated, columns.controls, sample)
    z, ruled, offered = curves.instruments, curves.ruled, curves.features

    # The controls: the instruments' curved mean, and then the outcome's own blocks.
    mean = curves.mean_of(linear, z[:, ~ruled])
    variances = curves.for_outcome(stated.with_layer(linear.shrunk(mean.features)))
    stage = stated.with_layer(linear.shrunk(offered.scaled(variances)).shrunk(mean.features))
    steps = list(_control_steps(stated, curves, variances))

    # The first stage.
    shapes, shapeless, in_treatments = _shapes(columns, stated, curves, mean, sample)
    means, surprise = mean.blocks, mean.surprise[:, :1] / root
    del mean  # It is as large as the instruments.
    variance = _column_variance(stage.moments.layer, z, x)
    followed = _followed(replace(stage, shapes=shapes.features, variance=variance), curves)
    stage = stage.with_layer(stage.moments.layer.shrunk(followed.features))
    if means := means + followed.blocks:
        name = f"the instruments' tie to {_named(means)}"
        steps.append(addition("control", name, stage, stage.fitted))

    pooled = stage if variance is None else replace(stage, variance=variance)
    index, compliers, feature = pooled.index, None, binary_feature(study, columns.split)
    if pooled.spare > ROUNDING:
        unit = "row" if stage.units is None else "cluster"
        name = f"a leave-one-{unit}-out first stage, against many instruments' bias"
        steps.append(addition("method", name, stage, index.values))
    if shapes.features is not None:
        index = averaged(replace(pooled, shapes=shapes.features), index, wary)
        steps.append(addition("instrument", _named(shapes.blocks), stage, index.values))
    if feature is not None and not ruled.any() and _one_binary_treatment(study):
        shapes = Shapes(surprise * study.d[:, feature].std())
        compliers = Compliers.of(study, feature, shapes.centered[:, 0])
        index = FirstStage(
            stage.moments.with_instruments(compliers(study.d, shapes.centered))
        ).index
        if not np.allclose(unit_columns(index.values), unit_columns(stage.fitted)):
            steps.append(addition("method", "equal weight for all compliers", stage, index.values))

    layer, error = stage.moments.layer, stage.moments.error(index.values)
    fits = in_treatments, layer.curves(layer.residual(error)), layer.curves(index.values)
    return Flexible(
        stated=stated,
        stage=stage,
        index=index,
        additions=tuple(steps),
        control_blocks=(*in_use(curves.blocks, offered, variances), *means),
        shapes=shapes,
        shapeless=shapeless,
        compliers=compliers,
        curves=np.hstack(fits) / root,
    )


def addition(kind: str, name: str, stage: FirstStage, instruments: Array) -> Addition:
    """One step, with the estimate that these net ``instruments`` (n, p) give."""
    return kind, name, float(Moments.solve(instruments.T @ stage.moments.targets)[0])


def _shapes(
    columns: Columns, stated: FirstStage, curves: Curves, mean: CurvedMean, sample: Sample
) -> tuple[Shapes, str, Array]:
    """The instruments' shapes, why none were offered, and the treatments' curves in the controls.

    Those curves go first, or an instrument would get the credit for them.
    """
    study, moments, offered = curves.study, stated.moments, curves.features
    x, baseline = moments.targets[:, 1:], moments.layer.flat(curves.instruments)
    baseline = baseline.shrunk(offered.scaled(offered.variances(baseline, x, CAUTION)))
    shapes = Shapes(x[:, :0])
    if not (shapeless := why_shapeless(study, columns, curves.ruled)):
        free = columns.instruments[~curves.ruled], mean.surprise
        shapes = Shapes.fitted(study, moments, columns.controls, *free, baseline, sample)
    return shapes, shapeless, baseline.curves(baseline.residual(x))


def _followed(whole: FirstStage, curves: Curves) -> CurvedMean:
    """The curve of the controls that the whole fit follows, which no one instrument may show."""
    if whole.spare <= ROUNDING:
        return CurvedMean(whole.fitted[:, :0], whole.fitted, ())
    controls = whole.moments.layer.flat(curves.instruments[:, curves.ruled])
    return curves.mean_of(controls, unit_columns(whole.fitted))


def _column_variance(controls: Layer, z: Array, x: Array) -> float | None:
    """The λ that many instrument columns share: the evidence's, plus one standard error's worth.

    Under a flat prior, a row that stands out in a few of them has a wild left-out prediction.
    """
    if z.shape[1] <= _MANY_COLUMNS:
        return None
    block = Features.of(controls, z / controls.design.root[:, None], [z.shape[1]])
    return float(block.variances(controls, x, 0.0)[0]) + 1 / len(z)


def _one_binary_treatment(study: Study) -> bool:
    return [column.kind for column in study.schema.treatments] == ["binary"]


def _named(blocks: Sequence[Block]) -> str:
    names = list(dict.fromkeys(block.name for block in blocks))
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return ", ".join(names[:_NAMED]) + more


def _control_steps(stated: FirstStage, curves: Curves, variances: Array) -> Iterator[Addition]:
    """The textbook estimate as each of the outcome's blocks is added, in one pass."""
    offered, live = curves.features, variances > 0
    scale, block = np.sqrt(variances[live]), offered.block[live]
    gram = offered.gram[np.ix_(live, live)] * np.outer(scale, scale) + np.eye(len(scale))
    z, targets = stated.fitted, stated.moments.targets
    left, right = (scale[:, None] * (offered.values.T @ side)[live] for side in (z, targets))
    for number in np.unique(block):
        used = block <= number
        explained = left[used].T @ np.linalg.solve(gram[np.ix_(used, used)], right[used])
        yield "control", curves.blocks[number].name, Moments.solve(z.T @ targets - explained)[0]
