"""The networks' draws as further blocks: those of C among the controls, and Z's in the index."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_cocoiv.moments.controls import OUTCOME_CAUTION
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.flexible import Flexible, addition
from pyro_cocoiv.moments.shapes import SHAPE_CAUTION, averaged
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer
from pyro_cocoiv.regression.linalg import standardized, unit_columns
from pyro_cocoiv.training.representation import Representation


def with_networks(model: Flexible, representation: Representation, wary: bool = True) -> Flexible:
    """The model with each learned column as a block. ``wary`` is as in :func:`averaged`."""
    if representation.instruments.empty:
        return model
    model = _with_c(model, representation.controls)
    return model if model.shapeless else _with_z(model, representation, wary)


def _with_c(model: Flexible, c: pd.DataFrame) -> Flexible:
    stage, index, layer = model.stage, model.index, model.stage.moments.layer
    offered, error = _blocks(layer, c), stage.moments.error(index.values)
    variances = offered.variances(layer.flat(unit_columns(index.values)), error, OUTCOME_CAUTION)
    if not variances.any():
        return model
    richer = layer.shrunk(offered.scaled(variances))
    values, fitted = (richer.residual(z + layer.curves(z)) for z in (index.values, index.fitted))
    return replace(
        model,
        stage=stage.with_layer(richer),
        index=replace(index, values=values, fitted=fitted),
        additions=(*model.additions, addition("control", "the learned C", stage, values)),
        learned=(*model.learned, *c.columns[variances > 0]),
    )


def _with_z(model: Flexible, representation: Representation, wary: bool) -> Flexible:
    """Z is weighed beside the left-out index, and not beside the instrument columns.

    Given a fit to all the rows, a prediction from the other folds would tell of the row's own
    fold, and so of its error.
    """
    z, index = representation.instruments, model.index
    second = FirstStage(model.stage.explicit(index.values))
    moments, offered = second.moments, _blocks(second.moments.layer, z)
    # What the controls predict of the treatments, by either means, is not Z's to claim.
    predicted = standardized(np.hstack([model.curves, representation.controls]))
    given = second.layer.flat(moments.design.within(predicted))
    variances = offered.variances(given, moments.targets[:, 1:], SHAPE_CAUTION)
    if not variances.any():
        return model
    stacked = averaged(replace(second, shapes=offered.scaled(variances)), second.index, wary)
    # Z was fitted to the same rows as the index, so it is taken to share the index's error.
    growth = np.linalg.norm(stacked.values, axis=0) / np.linalg.norm(index.values, axis=0)
    errors = np.vstack([stacked.errors, index.errors * growth[:, None]])
    # New rows get the fit to all the rows, with the same weight on it and on Z.
    weights = np.linalg.lstsq(np.hstack([index.values, offered.values]), stacked.fitted, rcond=None)
    fitted = stacked.fitted + (index.fitted - index.values) @ weights[0][: len(growth)]
    return replace(
        model,
        index=replace(stacked, fitted=fitted, errors=errors),
        additions=(
            *model.additions,
            addition("instrument", "the learned Z", second, stacked.values),
        ),
        learned=(*model.learned, *z.columns[variances > 0]),
    )


def _blocks(layer: Layer, columns: pd.DataFrame) -> Features:
    values = standardized(np.array(columns, float, order="F"))
    return Features.of(layer, values, [1] * columns.shape[1])
