"""Who a binary instrument moves: the three types' shares, and what compliers are like.

Each quantity is an IV slope with the default's instrument, so it is about the same people as the
estimate. It assumes that the instrument moves nobody the other way (Abadie 2003).
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.findings import BOUNDED
from pyro_cocoiv.findings.tables.features import regressors
from pyro_cocoiv.moments.compliers import binary_feature
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import Index, reaches_of, score_of
from pyro_cocoiv.moments.linear import two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Array

_PAIRS_AT_ONCE = 16


def shares(specification: Specification, level: float) -> pd.DataFrame:
    """Those who follow the instrument, are treated without it, and are untreated with it.

    Raises
    ------
    InputError
        Unless there is one binary instrument and a binary treatment.
    """
    x, z = specification.study.x, _offered(specification)
    pairs = {
        "compliers": (x, z),
        "always-takers": (x * (1 - z), 1 - z),
        "never-takers": ((1 - x) * z, z),
    }
    slopes = list(_slopes(specification.moments, pairs.values(), level))
    table = pd.DataFrame(slopes, list(pairs), [*BOUNDED, "std_error"])
    return table.assign(**table[["lower", "upper"]].clip(0, 1)).rename_axis("type")


def complier_means(specification: Specification, level: float) -> pd.DataFrame:
    """Each control's mean among everyone, and among compliers: the IV slope of w·x on x.

    It uses the rows on which the control is recorded, and raises as :func:`shares` does.
    """
    _offered(specification)
    study = specification.study
    controls = regressors(study, study.schema.positions - specification.split, every_level=True)
    columns, mean = controls.to_numpy().T, study.design.mean
    means = [mean(np.nan_to_num(values)) / mean(1.0 - np.isnan(values)) for values in columns]
    pairs = (
        (np.nan_to_num(values - center) * study.x, ~np.isnan(values) * study.x)
        for values, center in zip(columns, means, strict=True)
    )
    each = zip(means, _slopes(specification.moments, pairs, level), strict=True)
    rows = [[center, *(center + gap for gap in gaps), error] for center, (*gaps, error) in each]
    index = controls.columns.rename("covariate")
    return pd.DataFrame(rows, index, ["everyone", "compliers", "lower", "upper", "std_error"])


def _offered(specification: Specification) -> Array:
    """The binary instrument, coded so that it raises the treatment."""
    study, moments = specification.study, specification.moments
    feature = binary_feature(study, specification.split)
    if feature is None or study.schema.treatment.kind != "binary":
        raise InputError("Compliers are counted for one binary instrument and a binary treatment.")
    z = study.d[:, feature]
    return z if moments.partial(z) @ moments.fitted > 0 else 1 - z


def _slopes(
    base: Moments, pairs: Iterable[tuple[Array, Array]], level: float
) -> Iterator[tuple[float, ...]]:
    """For each (outcome, treatment): the IV slope, its interval's ends and its error.

    ``base`` has one instrument, so every pair's first stage is a multiple of the same index.
    """
    base, pairs = replace(base, direct=base.direct[:, :0]), iter(pairs)
    index = FirstStage(base).index
    reaches = reaches_of(base.layer, index.values)
    while block := list(islice(pairs, _PAIRS_AT_ONCE)):
        targets = np.array(block)
        # A score needs a treatment that rises with the index. Negating a pair keeps its slope.
        rises = index.values[:, 0] @ base.design.within(targets[:, 1].T) >= 0
        targets[~rises] *= -1
        for moments in base.with_targets(targets.transpose(2, 0, 1)):
            yield _slope(moments, index, reaches, level)


def _slope(moments: Moments, index: Index, reaches: list[Array], level: float) -> tuple[float, ...]:
    if not np.any(np.abs(moments.x) > 1e-9):
        return np.nan, -np.inf, np.inf, np.nan
    slope = two_stage_least_squares(moments)
    if not np.any(np.abs(moments.residuals) > 1e-9 * np.abs(moments.y).max()):
        # Nobody is treated without the instrument, or all compliers are alike.
        return slope.value, slope.value, slope.value, 0.0
    score = score_of(moments, index, reaches)
    return slope.value, *hull(score.confidence_set(level)), slope.std_error
