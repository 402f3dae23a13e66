"""Draws as an ArviZ object, in the user's units and names."""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_cocoiv.criticism.draws import posterior_draw, prior_draw
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.criticism.pool import Pool
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.draws import EffectDraws
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.isolation import isolated

Variables = dict[str, Any]

_TAKEN_NAMES = {"d", "row", "column", "chain", "draw"}
# netCDF allows 256 bytes.
_MAX_NAME = 60


def to_arviz(observed: Observed, effects: EffectDraws, weighed: Study, pool: Pool | None) -> Any:
    """The networks' draws for these rows, as many as there are of the effect.

    ``weighed`` is the study whose covariates the roles are of: the columns, or the latents.
    Given a ``pool``, the predictive groups come from it, and not from the networks' decoder.
    """
    study, shape = observed.study, (1, len(effects.effect))
    schema, names = study.schema, target_names(study.schema)
    order = [schema.names.index(name) for name in study.names(schema.positions)]

    def labelled(variables: dict[str, Array], *leading: str, rename: bool = True) -> Variables:
        result = {}
        for name, values in variables.items():
            dims, attributes = dimensions(name, values, *leading), {}
            if name == "d" and values.ndim > len(leading):
                dims, values = (*leading, "column"), values[..., order]
                attributes = _level_attributes(schema)
            result[names.get(name, name) if rename else name] = dims, values, attributes
        return result

    by_row, shared = _collect(observed, shape[1], pool is None)
    if pool is not None:
        for group, tables in {"posterior": pool.similar, "prior": pool.fresh}.items():
            drawn = np.array(list(tables(shape[1])))[None]
            sites = {"d": drawn[..., :-2], "treatment": drawn[..., -2], "outcome": drawn[..., -1]}
            by_row[f"{group}_predictive"] = sites
    groups = {
        group: labelled(variables, "chain", "draw", "row", rename=group != "posterior")
        for group, variables in by_row.items()
    }
    groups["posterior"] |= labelled(shared, "chain", "draw", "network", rename=False)
    groups["observed_data"] = labelled(in_user_units(schema, observed.d, observed.targets), "row")
    groups["constant_data"] = labelled({"fold": observed.fold.astype(int)}, "row", rename=False)
    coordinates: Variables = {"fold": ("row", observed.fold)}
    if weighed.design.drift is not None:
        coordinates["latent"] = [str(name) for name in weighed.covariates]
    return assembled(groups, study, weighed, effects, observed.index, shape, **coordinates)


def dimensions(name: str, values: Array, *leading: str) -> tuple[str, ...]:
    """The names of a variable's axes: ``leading``, then ``{name}_dim``, ``{name}_dim1``, ..."""
    return *leading, *(f"{name}_dim{axis or ''}" for axis in range(values.ndim - len(leading)))


def _attributes(draws: EffectDraws) -> dict[str, Any]:
    """The answer, and what its draws are, as netCDF can hold them."""
    answer, joint = draws.answer, "Not joint with the latents"
    if draws.joint:
        joint = (
            "Joint with the latents" if draws.joint == 1 else "Only partly joint with the latents"
        )
    return {
        "inference_library": "pyro_cocoiv",
        "verdict": answer.verdict,
        "reason": answer.reason,
        "interval": list(answer.interval),
        "effect_draws": f"{draws.source} {joint}.",
        "effect_is_joint": int(draws.joint == 1),
    }


def _effect_variables(study: Study, draws: EffectDraws, shape: tuple[int, ...]) -> Variables:
    """The effect's draws, and ``is_instrument`` by column or latent if roles were weighed."""
    axes = "chain", "draw"
    variables: Variables = {"effect": (axes, draws.effect.reshape(shape), _attributes(draws))}
    if draws.conditional is not None and draws.answer.interval != draws.answer.conditional_interval:
        variables["effect_given_instruments"] = axes, draws.conditional.reshape(shape)
    if draws.is_instrument is not None:
        order = [study.schema.names.index(name) for name in study.names(study.schema.positions)]
        roles = draws.is_instrument[:, order].astype(np.int8).reshape(*shape, -1)
        by = "column" if study.design.drift is None else "latent"
        variables["is_instrument"] = ("chain", "draw", by), roles
    return variables


def assembled(
    groups: dict[str, Variables],
    study: Study,
    weighed: Study,
    effects: EffectDraws,
    index: pd.Index,
    shape: tuple[int, ...],
    **of_posterior: Any,
) -> Any:
    """An ``InferenceData`` under ArviZ 0.x, and a ``DataTree`` under 1.x, with the effect."""
    import arviz
    import xarray

    groups = groups | {
        "posterior": groups["posterior"] | _effect_variables(weighed, effects, shape)
    }
    labels = index if index.is_unique else np.arange(len(index))
    coordinates = {
        "chain": np.arange(shape[0]),
        "draw": np.arange(shape[1]),
        "row": np.asarray(labels if labels.dtype.kind in "iu" else list(map(str, labels))),
        "column": [str(name) for name in study.names(study.schema.positions)],
    }
    datasets: dict[str, Any] = {}
    for group, variables in groups.items():
        dataset = xarray.Dataset(variables, attrs=_attributes(effects))
        used = {name: values for name, values in coordinates.items() if name in dataset.dims}
        datasets[group] = dataset.assign_coords(used)
    datasets["posterior"] = datasets["posterior"].assign_coords(of_posterior)
    if int(arviz.__version__.split(".")[0]) >= 1:
        return xarray.DataTree.from_dict(
            {"/": xarray.Dataset(attrs=_attributes(effects))} | datasets
        )
    return arviz.InferenceData(attrs=_attributes(effects), **datasets)


def target_names(schema: Schema) -> dict[str, str]:
    """The user's names for the treatment and outcome, unless they clash."""
    given = {"treatment": schema.treatment.name, "outcome": schema.outcome.name}
    names = {site: storable(name) for site, name in given.items()}
    return names if len(set(names.values()) - _TAKEN_NAMES) == 2 else {}


def storable(name: object) -> str:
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
        total -= 0.0 if column.counted else present * np.log(column.scale)
    targets = {"treatment": schema.treatment, "outcome": schema.outcome}
    return {"d": total} | {k: np.full(rows, -np.log(c.scale)) for k, c in targets.items()}


@torch.no_grad()
def _collect(
    observed: Observed, draws: int, predictive: bool
) -> tuple[dict[str, dict[str, Array]], dict[str, Array]]:
    """Arrays (1, draws, rows, ...) by group and variable, and the shared sites' by network."""
    shared: dict[str, Array] = {}
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    jacobians, networks = log_jacobians(observed), observed.networks
    with isolated(networks.seed, networks.device):
        for part in observed.parts():
            rows = part.positions
            for number in range(draws):
                draw = posterior_draw(part, predictive)
                for name, value in draw.shared.items():
                    shape = (1, draws, len(networks.pairs), *value.shape)
                    store = shared.setdefault(name, np.full(shape, np.nan))
                    store[0, number, observed.fold[rows[0]]] = value.cpu().numpy()
                parts = {
                    "posterior": {
                        name: value.cpu().numpy() for name, value in draw.latents.items()
                    },
                    "log_likelihood": {
                        name: value.cpu().numpy() + jacobians[name][rows]
                        for name, value in draw.log_likelihood.items()
                    },
                }
                if predictive:
                    for group, sites in (
                        ("posterior", draw.replicates),
                        ("prior", prior_draw(part)),
                    ):
                        parts[f"{group}_predictive"] = replicate_in_user_units(
                            observed, rows, sites
                        )
                for group, variables in parts.items():
                    for name, values in variables.items():
                        if name not in groups[group]:
                            shape = (1, draws, len(observed.d), *values.shape[1:])
                            groups[group][name] = np.empty(shape, values.dtype)
                        groups[group][name][0, number, rows] = values
    return groups, shared


def _level_attributes(schema: Schema) -> dict[str, list[str]]:
    """The labels behind the codes 0, 1, ... of each text column."""
    text = [column for column in schema.covariates if column.has_labels]
    return {f"levels of {storable(column.name)}": list(map(str, column.levels)) for column in text}
