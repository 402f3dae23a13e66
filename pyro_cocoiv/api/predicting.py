"""Give the rows of any table the fitted response, with its band."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pyro_cocoiv.data.rows import rows_with
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.findings.curves import as_treatments
from pyro_cocoiv.findings.findings import BOUNDED
from pyro_cocoiv.outcomes.process.surface import Margins, Surface
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.storage.record import Record
from pyro_cocoiv.training import sampling

_DRAWS = 24
_ROWS_AT_ONCE = 10_000


def predictions(
    record: Record, surface: Surface, margins: Margins, frame: pd.DataFrame
) -> pd.DataFrame:
    """The band on the index of a cleaned ``frame``. See :meth:`Fit.predict`."""
    question, schema = record.findings.question, record.findings.question.schema
    controls = question.names(surface.inputs.columns)
    require_columns(frame, [schema.treatment.name, *controls])
    needed = [schema.treatment.name, *(name for name in question.complete if name in controls)]
    bands, usable = np.full((len(frame), 3), np.nan), np.flatnonzero(rows_with(frame, needed))
    for start in range(0, len(usable), _ROWS_AT_ONCE):
        rows = usable[start : start + _ROWS_AT_ONCE]
        bands[rows] = _band(record, surface, margins, frame.iloc[rows])
    return pd.DataFrame(bands, frame.index, BOUNDED)


def _band(record: Record, surface: Surface, margins: Margins, frame: pd.DataFrame) -> Array:
    schema, inputs = record.findings.question.schema, surface.inputs
    x, d = (
        as_treatments(schema.treatment, frame[schema.treatment.name]),
        record.encode(frame, inputs.columns),
    )
    by_fold = sampling.outcome_predictions(record.networks, d) if inputs.learned else d[:, :0].T

    def learned(values: Array) -> pd.DataFrame:
        return pd.DataFrame(dict.fromkeys(inputs.learned, values), range(len(d)))

    usual = by_fold.sum(axis=0) / max(len(by_fold), 1)

    def draws() -> Iterator[tuple[Array, Array]]:
        """The covariates and C's prediction, as the guides may have them."""
        if inputs.columns.isdisjoint(schema.images):
            yield from ((d, values) for values in by_fold)
            return
        codes = record.image_draws(frame, _DRAWS, record.networks.seed, inputs.columns)
        for number, code in enumerate(codes):
            drawn = d.copy()
            drawn[:, schema.features(schema.images)] = code
            yield drawn, by_fold[number % len(by_fold)] if len(by_fold) else usual

    offset, features = surface.features(inputs.rows(schema, d, learned(usual)), x)
    estimate = offset + features @ surface.mean
    gaps = [
        surface.estimate(inputs.rows(schema, own, learned(c)), x) - estimate for own, c in draws()
    ]
    variance = surface.level_error**2 + np.sum(np.square(gaps), axis=0) / max(len(gaps), 1)
    return surface.bounded(surface.band(offset, features, margins, variance), x)
