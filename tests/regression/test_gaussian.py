"""The Gaussian layer against the same regression written out with dense matrices."""

from dataclasses import dataclass

import numpy as np
import pytest

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.gaussian import Layer

ROWS = 150


@dataclass
class Regression:
    """A layer, and its columns with their prior precisions. All rows are weighted."""

    layer: Layer
    columns: np.ndarray
    precision: np.ndarray
    target: np.ndarray
    clusters: np.ndarray

    @property
    def within(self):
        design = self.layer.design
        return design.within(self.target / design.root[:, None])

    def covariance(self, rows=slice(None)):
        gram = self.columns[rows].T @ self.columns[rows]
        return np.linalg.pinv(gram + np.diag(self.precision), rcond=1e-11, hermitian=True)

    @property
    def hat(self):
        return self.columns @ self.covariance() @ self.columns.T


def regression(effects, weighted):
    rng = np.random.default_rng(0)
    clusters = np.minimum(rng.integers(16, size=ROWS), 11)
    first, second = rng.integers(6, size=ROWS), rng.integers(4, size=ROWS)
    codes = {"none": [], "one": [first], "crossed": [first, second], "nested": [clusters, second]}
    absorbed = np.column_stack(codes[effects]) if codes[effects] else None
    design = SamplingDesign.of(ROWS, [], rng.uniform(0.3, 3, ROWS) if weighted else None, absorbed)
    controls, features = rng.normal(size=(ROWS, 3)), 0.2 * rng.normal(size=(ROWS, 7))
    layer = Layer(design).flat(design.within(controls))
    layer = layer.shrunk(design.within(features[:, :4])).shrunk(design.within(features[:, 4:]))
    dummies = (np.eye(code.max() + 1)[code] for code in codes[effects])
    columns = np.column_stack([np.ones(ROWS), *dummies, controls, features])
    precision = np.append(np.zeros(columns.shape[1] - 7), np.ones(7))
    target = rng.normal(size=(ROWS, 2))
    return Regression(layer, columns * design.root[:, None], precision, target, clusters)


@pytest.fixture(params=["none", "one", "crossed", "nested"])
def effects(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["even", "weighted"])
def model(request, effects):
    return regression(effects, request.param)


def test_it_is_the_closed_form_posterior(model):
    layer, hat = model.layer, model.hat
    residuals = layer.residual(model.within)
    np.testing.assert_allclose(residuals, model.target - hat @ model.target, atol=1e-6)
    np.testing.assert_allclose(layer.leverage, hat.diagonal(), atol=1e-6)
    assert layer.dof == pytest.approx(np.trace(hat))
    slopes = (model.covariance() @ model.columns.T @ model.target)[-7:]
    np.testing.assert_allclose(layer.curves(residuals), layer.features @ slopes, atol=1e-6)


def test_least_squares_on_whitened_values_is_generalised_least_squares(model):
    values, layer = model.within, model.layer
    whitened = layer.whitened(values)
    expected = model.target.T @ (np.eye(ROWS) - model.hat) @ model.target
    np.testing.assert_allclose(whitened.T @ whitened, expected, atol=1e-6)
    np.testing.assert_allclose(layer.whitened(whitened), layer.residual(values), atol=1e-6)


@pytest.mark.parametrize("clustered", [False, True], ids=["rows", "clusters"])
def test_left_out_errors_are_those_of_refits(model, effects, clustered):
    layer, units = model.layer, model.clusters if clustered else np.arange(ROWS)
    expected = np.empty_like(model.target)
    for unit in np.unique(units):
        out = units == unit
        slopes = model.covariance(~out) @ model.columns[~out].T @ model.target[~out]
        expected[out] = model.target[out] - model.columns[out] @ slopes
        if clustered and effects == "nested":
            # No other cluster says anything of this one's level.
            root = layer.design.root[out, None]
            expected[out] -= root @ (root.T @ expected[out]) / np.sum(root**2)
    errors = layer.left_out(layer.residual(model.within), units if clustered else None)
    np.testing.assert_allclose(errors, expected, atol=1e-5)


def test_a_left_out_clusters_uncertainty_is_the_posterior_predictive():
    model = regression("crossed", weighted=True)
    out = model.clusters == 11
    columns = model.columns[out]
    expected = np.eye(out.sum()) + columns @ model.covariance(~out) @ columns.T
    covariance = model.layer.left_out(np.eye(ROWS)[:, out], model.clusters)[out]
    np.testing.assert_allclose(covariance, expected, atol=1e-5)


def test_a_sparse_effect_equals_its_indicators():
    model = regression("one", weighted=True)
    layer, codes = model.layer, model.clusters
    sparse, dense = layer.absorbing(codes), layer.flat(layer.design.within(np.eye(12)[codes]))
    residuals = sparse.residual(sparse.demeaned(model.within))
    np.testing.assert_allclose(residuals, dense.residual(model.within), atol=1e-6)
    np.testing.assert_allclose(sparse.leverage, dense.leverage, atol=1e-6)
