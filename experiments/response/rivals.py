"""Two classical estimators of the response, on the same draws."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import SplineTransformer

from experiments.response.problem import Array, Problem
from pyro_cocoiv import estimators
from pyro_cocoiv.regression.linalg import products

_COMPONENTS = 50
_RIDGE = 1e-4


def kernel_iv(problem: Problem) -> Array:
    """KernelIV's curve in the treatment, plus a line in the controls."""
    x, y = (problem.frame[name].to_numpy(float) for name in ("x", "y"))
    (z, _), (w, new) = (_numbers(problem, role) for role in ("instruments", "controls"))
    fit = estimators.estimate("kernel_iv", outcome=y, treatment=x, instruments=z, controls=w)
    assert fit.curve is not None
    slopes = np.linalg.lstsq(w, y - fit.curve(x)[0], rcond=None)[0]
    return fit.curve(problem.test["x"].to_numpy(float))[0] + new @ slopes


def sieve(problem: Problem) -> Array:
    """2SLS on cubic splines, with a slope that varies along the controls' splines."""
    x, y = (problem.frame[name].to_numpy(float)[:, None] for name in ("x", "y"))
    (z, _), (w, new) = (_numbers(problem, role) for role in ("instruments", "controls"))
    grid = problem.test["x"].to_numpy(float)[:, None]

    def regressors(dose: Array, controls: Array) -> Array:
        slope = products((dose - x.mean()) / x.std(), _splines(w, controls))
        return np.hstack([_splines(x, dose, knots=5), _splines(w, controls), slope])

    if z.shape[1] >= _COMPONENTS:
        z = z @ np.linalg.lstsq(z, x / x.std(), rcond=None)[0]
    given = np.hstack([_splines(z, z, knots=8), _splines(w, w), products(z, _splines(w, w))])
    fitted = given @ _ridge(given, regressors(x, w))
    return (regressors(grid, new) @ _ridge(fitted, y - y.mean()))[:, 0] + y.mean()


def _splines(seen: Array, values: Array, knots: int = 6) -> Array:
    """A constant, and each column's splines. Columns of many pixels' components stay lines."""
    curved = [len(np.unique(column)) > 7 and seen.shape[1] < _COMPONENTS for column in seen.T]
    parts = [np.ones((len(values), 1)), values[:, ~np.array(curved, bool)]]
    if any(curved):
        basis = SplineTransformer(knots, knots="quantile", extrapolation="linear")
        parts.append(basis.fit(seen[:, curved]).transform(values[:, curved]))
    return np.hstack(parts)


def _ridge(inputs: Array, targets: Array) -> Array:
    gram = inputs.T @ inputs + _RIDGE * len(inputs) * np.eye(inputs.shape[1])
    return np.asarray(np.linalg.solve(gram, inputs.T @ targets), float)


def _numbers(problem: Problem, role: str) -> tuple[Array, Array]:
    """One role's columns, standardised, in the fitted rows and in any test rows that have them.

    Pictures become their leading principal components.
    """
    rows, names = len(problem.frame), problem.arguments.get(role, [])
    tables = [problem.frame, problem.test] if role == "controls" else [problem.frame]
    both = pd.concat([table[names] for table in tables], ignore_index=True)
    blocks = [np.empty((len(both), 0))]
    for name in names:
        if name in problem.arguments.get("images", ()):
            pixels = np.stack(list(both[name])).reshape(len(both), -1)
            blocks.append(PCA(_COMPONENTS, random_state=0).fit(pixels[:rows]).transform(pixels))
        else:
            blocks.append(pd.get_dummies(both[[name]], drop_first=True).to_numpy(float))
    values = np.hstack(blocks)
    values = (values - values[:rows].mean(axis=0)) / values[:rows].std(axis=0)
    return values[:rows], values[rows:]
