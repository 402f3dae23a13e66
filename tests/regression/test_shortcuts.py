"""Each quick way of computing something, against the plain way."""

import numpy as np
import pytest
from scipy import stats

from pyro_cocoiv.regression import absorbing, design, grams
from pyro_cocoiv.regression.absorbing import Absorber
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import any_whitener, mid_ranks, standardized
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.terms import Evaluator, Linear, Polynomial, Powers, Term


@pytest.mark.parametrize("chunk_rows", [250, 50_000])
def test_a_wide_span_borrows_the_products_of_just_the_columns_that_it_shares(
    chunk_rows, monkeypatch
):
    rng, worked_out, whole = np.random.default_rng(0), [], grams._gram
    monkeypatch.setattr(design, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(grams, "_gram", lambda chunks: worked_out.append(1) or whole(chunks))
    sampling = SamplingDesign.of(600, [], rng.uniform(1, 3, 600), rng.integers(9, size=(600, 1)))
    first, other = rng.normal(size=(2, 600, 260))
    # Most of the first's columns, in another order and other units, and some nearly its own.
    near = first[:, :5] + 1e-6 * other[:, :5]
    second = np.hstack([other[:, :7], 3 * first[:, :20:-1] + 1, near, -first[:, :2]])
    for matrix, count in ((first, 1), (second, 1), (other, 2)):
        columns = sampling.within(standardized(matrix))
        expected = columns.T @ columns / 600
        np.testing.assert_allclose(Span.of(sampling, matrix).gram, expected, rtol=0, atol=1e-11)
        assert len(worked_out) == count


@pytest.mark.parametrize(("smallest", "rank"), [(1.0, 4), (2e-4, 4), (5e-5, 3), (0.0, 3)])
def test_any_whitener_leaves_out_the_directions_below_its_floor(smallest, rank):
    axes = stats.ortho_group.rvs(4, random_state=0)
    gram = axes * [3, 2, 1, smallest] @ axes.T
    weights = any_whitener(gram, 1e-4)
    np.testing.assert_allclose(weights.T @ gram @ weights, np.eye(rank), atol=1e-9)


def test_an_evaluator_gives_each_term_its_own_values_in_any_order():
    rng = np.random.default_rng(0)
    d = rng.normal(size=(200, 20))
    curves = [Term(frozenset([j]), Polynomial.fitted(d, j, 6), False) for j in range(20)]
    line = Linear.fitted(d, np.array([0]))
    terms = [curve.of_degree(degree) for curve in curves for degree in (1, 6, 12)]
    pooled = Term(frozenset([0]), curves[0].transform.pooled(d), False)
    terms += [pooled, curves[1] * curves[2].of_degree(3)]
    terms += [Term(frozenset([0]), own, False) for own in (line, Powers(line, 4))]
    terms = [terms[k] for k in rng.permutation(len(terms))]
    expected = np.hstack([term.transform(d) for term in terms])
    np.testing.assert_allclose(Evaluator(d).joined(terms), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("size", [1, 40, 41, 333])
def test_a_whitener_by_halves_is_the_inverse_of_the_cholesky_factor(size):
    values = np.random.default_rng(0).normal(size=(2 * size + 5, size))
    gram = values.T @ values
    expected = np.linalg.inv(np.linalg.cholesky(gram).T)
    np.testing.assert_allclose(any_whitener(gram), expected, atol=1e-12)


def test_mid_ranks_are_scipys():
    values = np.random.default_rng(0).normal(size=300).round(1)
    np.testing.assert_array_equal(mid_ranks(values), stats.rankdata(values))


def test_a_column_is_absorbed_once_in_any_units_and_a_near_copy_is_not_mistaken_for_it(monkeypatch):
    rng, solved, solve = np.random.default_rng(0), [], Absorber._solve
    monkeypatch.setattr(Absorber, "_solve", lambda *own: solved.append(len(own[1])) or solve(*own))
    codes, weights = rng.integers(30, size=(600, 3)), rng.uniform(1, 3, 600)
    sampling, (a, b, c) = SamplingDesign.of(600, [], weights, codes), rng.normal(size=(3, 600))
    sampling.within(np.column_stack([a, b]))
    later = np.column_stack([5 * b + 2, a + 1e-7 * c, 0 * a, a / 3])
    found = sampling.within(later)
    assert solved == [2, 2]
    root = sampling.root[:, None]
    dummies = np.hstack([np.eye(30)[own] for own in codes.T]) * root
    expected = later * root - dummies @ np.linalg.lstsq(dummies, later * root, rcond=1e-10)[0]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("most_factored", [0, 500])
def test_factoring_and_iterating_both_give_the_regression_on_dummies(most_factored, monkeypatch):
    monkeypatch.setattr(absorbing, "_FACTORED", most_factored)
    for rng in map(np.random.default_rng, range(30)):
        # So few rows leave the groups in several unlinked sets.
        codes, values = rng.integers([90, 40], size=(150, 2)), rng.normal(size=(150, 70))
        weights = rng.lognormal(0, 1.5, 150) * np.where(rng.random(150) < 0.2, 1e-100, 1)
        sampling = SamplingDesign.of(150, [], weights, codes)
        root = sampling.root[:, None]
        dummies = np.hstack([np.eye(90)[own] for own in codes.T]) * root
        expected = values * root - dummies @ np.linalg.lstsq(dummies, values * root, 1e-10)[0]
        np.testing.assert_allclose(sampling.within(values), expected, atol=1e-6)
