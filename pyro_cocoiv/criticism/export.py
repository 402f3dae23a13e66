"""Draws as an ArviZ object, in the user's units and names."""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from pyro_cocoiv.criticism.draws import posterior_draw, prior_draw
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.isolation import isolated

_TAKEN_NAMES = {"d", "row", "column", "chain", "draw"}
# netCDF allows 256 bytes.
_MAX_NAME = 60


def to_arviz(observed: Observed, draws: int) -> Any:
    """An ``InferenceData`` under ArviZ 0.x, and a ``DataTree`` under 1.x."""
    import arviz
    import xarray

    schema = observed.study.schema
    order = [schema.names.index(name) for name in observed.study.names(range(len(schema.names)))]
    labels = observed.index if observed.index.is_unique else np.arange(len(observed.index))
    coordinates = {
        "chain": [0],
        "draw": np.arange(draws),
        "row": np.asarray(
            labels if labels.dtype.kind in "iu" else [str(label) for label in labels]
        ),
        "column": [str(schema.names[position]) for position in order],
    }
    names = target_names(schema)

    def dataset(variables: dict[str, Array], leading: tuple[str, ...], rename: bool) -> Any:
        labelled = {}
        for name, values in variables.items():
            extra = [f"{name}_dim{axis or ''}" for axis in range(values.ndim - len(leading) - 1)]
            if name == "d" and extra:
                values, extra = values[..., order], ["column"]
            labelled[names.get(name, name) if rename else name] = (
                (*leading, "row", *extra),
                values,
            )
        result = xarray.Dataset(labelled, attrs={"inference_library": "pyro_cocoiv"})
        result = result.assign_coords({k: v for k, v in coordinates.items() if k in result.dims})
        if "column" in result.dims:
            result["d"].attrs |= _level_attributes(schema)
        return result

    groups = {
        group: dataset(variables, ("chain", "draw"), rename=group != "posterior")
        for group, variables in _collect(observed, draws).items()
    }
    groups["observed_data"] = dataset(in_user_units(schema, observed.d, observed.targets), (), True)
    groups["constant_data"] = dataset({"fold": observed.fold.astype(int)}, (), False)
    groups["posterior"] = groups["posterior"].assign_coords(fold=("row", observed.fold))
    if int(arviz.__version__.split(".")[0]) >= 1:
        return xarray.DataTree.from_dict(groups)
    return arviz.InferenceData(**groups)


def target_names(schema: Schema) -> dict[str, str]:
    """The user's names for the treatment and outcome, unless they clash."""
    own = {"treatment": schema.treatment.name, "outcome": schema.outcome.name}
    names = {site: _storable(name) for site, name in own.items()}
    return names if len(set(names.values()) - _TAKEN_NAMES) == 2 else {}


def _storable(name: object) -> str:
    """The name with underscores for what netCDF forbids: slashes, and odd ends."""
    text = unicodedata.normalize("NFC", str(name))[:_MAX_NAME]
    return re.sub(r"[/\x00-\x1f\x7f]|^\W|\s$|^$", "_", text)


def in_user_units(schema: Schema, d: Array, targets: Array) -> dict[str, Array]:
    """``d`` with one value for each covariate, the treatment and the outcome."""
    columns = [c.decode(d[:, schema.features([j])]) for j, c in enumerate(schema.covariates)]
    return {
        "d": np.column_stack(columns),
        "treatment": schema.treatment.decode(targets[:, :1]),
        "outcome": schema.outcome.decode(targets[:, 1:]),
    }


def replicate_in_user_units(
    observed: Observed, positions: Any, draw: dict[str, torch.Tensor]
) -> dict[str, Array]:
    """:func:`in_user_units` for one draw of the rows at ``positions``."""
    targets = torch.stack([draw["treatment"], draw["outcome"]], dim=1).double().cpu().numpy()
    d = draw["d"].double().cpu().numpy()
    return in_user_units(observed.study.schema, d, targets + observed.offsets[positions])


def log_jacobians(observed: Observed) -> dict[str, Array]:
    """What turns each row's log densities from encoded units into the user's."""
    schema, rows = observed.study.schema, len(observed.d)
    total = np.zeros(rows)
    for position, column in enumerate(schema.covariates):
        flagged = column.kind == "continuous" and column.has_gaps
        present = 1 - observed.d[:, schema.features([position])[1]] if flagged else 1.0
        total -= present * np.log(column.scale)
    targets = {"treatment": schema.treatment, "outcome": schema.outcome}
    return {"d": total} | {k: np.full(rows, -np.log(c.scale)) for k, c in targets.items()}


@torch.no_grad()
def _collect(observed: Observed, draws: int) -> dict[str, dict[str, Array]]:
    """Arrays of shape (1, draws, rows, ...) by group and variable."""
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    jacobians, networks = log_jacobians(observed), observed.networks
    with isolated(networks.seed, networks.device):
        for part in observed.parts():
            rows = part.positions
            for number in range(draws):
                draw = posterior_draw(part)
                parts = {
                    "posterior": {
                        name: value.cpu().numpy() for name, value in draw.latents.items()
                    },
                    "posterior_predictive": replicate_in_user_units(
                        observed, rows, draw.replicates
                    ),
                    "prior_predictive": replicate_in_user_units(observed, rows, prior_draw(part)),
                    "log_likelihood": {
                        name: value.cpu().numpy() + jacobians[name][rows]
                        for name, value in draw.log_likelihood.items()
                    },
                }
                for group, variables in parts.items():
                    for name, values in variables.items():
                        if name not in groups[group]:
                            shape = (1, draws, len(observed.d), *values.shape[1:])
                            groups[group][name] = np.empty(shape, values.dtype)
                        groups[group][name][0, number, rows] = values
    return groups


def _level_attributes(schema: Schema) -> dict[str, list[str]]:
    """The labels behind the codes 0, 1, ... of each text column."""
    text = [column for column in schema.covariates if column.has_labels]
    return {f"levels of {_storable(column.name)}": list(map(str, column.levels)) for column in text}
