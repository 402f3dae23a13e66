"""An outcome model's draws under the user's names: coefficients by column, and groups by label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import label
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.tracing import in_double, traced
from pyro_cocoiv.regression.linalg import Array, independent_columns, standardized


@dataclass(frozen=True)
class Named:
    """A site's draws (chains, draws, ...), and any labels along the first axis of its own."""

    draws: Array
    labels: list[str] | None = None


def named_sites(posterior: OutcomePosterior) -> dict[str, Named]:
    """The shared sites. A regression's coefficients are for a unit of each column that it reads."""
    rows, first = posterior.rows, {k: v[0] for k, v in posterior.thinned(1).samples.items()}
    with in_double(posterior.seed):
        nodes = traced(posterior.model, rows, first).nodes
    terms = _terms(posterior, nodes["_RETURN"]["value"].rows.given)
    groups = [_group_labels(posterior, *own) for own in rows.grouped.items()]
    sites = {}
    for name, draws in {**posterior.draws.latents, **posterior.draws.derived}.items():
        inputs = nodes[name]["infer"].get("inputs") if name in nodes else None
        loadings = None if inputs is None else _loadings(terms, inputs.numpy())
        matching = [own for own in groups if draws.shape[2:3] == (len(own),) and inputs is None]
        if loadings is not None:
            sites[name] = Named(draws @ loadings.to_numpy().T, list(loadings.index))
        else:
            sites[name] = Named(draws, matching[0] if len(matching) == 1 else None)
    return sites


def _terms(posterior: OutcomePosterior, given: Any) -> pd.DataFrame:
    """Whatever a regression's inputs may be made of, with those that have better names first."""
    table = posterior.table
    unnamed = {
        "absorbed group": table.dummies,
        "curve": table.controls,
        "first-stage index": table.instruments,
    }
    parts = [table.terms, pd.DataFrame({name: own.numpy() for name, own in given.items()})]
    parts += [pd.DataFrame(own, columns=[name] * own.shape[1]) for name, own in unnamed.items()]
    parts.append(table.columns.dropna(axis=1).drop(columns=list(given), errors="ignore"))
    terms = pd.concat(parts, axis=1).astype(float)
    terms = terms.iloc[:, independent_columns(standardized(terms.to_numpy()))]
    names = pd.Series(map(str, terms.columns))
    numbered = names + " " + (names.groupby(names).cumcount() + 1).astype(str)
    return terms.set_axis(numbered.where(names.duplicated(keep=False), names), axis=1)


def _loadings(terms: pd.DataFrame, inputs: Array) -> pd.DataFrame | None:
    """The weights (terms, inputs) by which the terms make up the inputs. None if they do not."""
    if inputs.ndim != 2 or len(inputs) != len(terms):
        return None
    columns, centered = standardized(terms.to_numpy()), inputs - inputs.mean(axis=0)
    weights, size = np.linalg.lstsq(columns, centered, rcond=None)[0], centered.std(axis=0)
    if ((centered - columns @ weights).std(axis=0) > 1e-3 * size).any():
        return None
    used = (np.abs(weights) > 1e-7 * size).any(axis=1)
    return pd.DataFrame(weights / terms.std(ddof=0).to_numpy()[:, None], terms.columns)[used]


def _group_labels(posterior: OutcomePosterior, column: Any, values: Array) -> list[str]:
    levels = posterior.table.labels.get(column)
    return [
        "missing" if np.isnan(value) else label(levels[int(value)] if levels else value)
        for value in values.tolist()
    ]
