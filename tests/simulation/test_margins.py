import numpy as np
import pytest
from scipy import stats

from pyro_cocoiv.simulation.formulas import find_formulas
from pyro_cocoiv.simulation.margins import Margin

RNG = np.random.default_rng(0)
COLUMNS = {
    "normal": RNG.normal(size=3000),
    "earnings": (RNG.lognormal(9, 1, 3000) * (RNG.random(3000) > 0.2)).round(2),
    "children": RNG.poisson(2, 3000).astype(float),
    "quarters": RNG.normal(0, 30, 3000).round() / 4 + 0.1,
    "top-coded": RNG.normal(size=3000).clip(max=1),
    "tiny": RNG.normal(size=3000) * 1e-9,
    "gappy": np.where(RNG.random(3000) < 0.3, np.nan, RNG.exponential(size=3000)),
}


def drawn(margin, rows=50_000):
    rng = np.random.default_rng(1)
    cells = rng.choice(len(margin.shares), rows, p=margin.shares)
    return cells, margin.values(cells, rng.random(rows))


@pytest.mark.parametrize("name", COLUMNS)
def test_draws_have_the_columns_distribution_and_range(name):
    values = COLUMNS[name]
    margin = Margin.of(values)
    cells, new = drawn(margin)
    assert np.isnan(new).mean() == pytest.approx(np.isnan(values).mean(), abs=0.01)
    assert np.mean(margin.cells(new) == cells) > 0.9
    values, new = values[~np.isnan(values)], new[~np.isnan(new)]
    assert stats.ks_2samp(values, new).statistic < 0.015
    assert values.min() <= new.min() < new.max() <= values.max()
    assert new.mean() == pytest.approx(values.mean(), abs=0.02 * values.std())


@pytest.mark.parametrize(
    ("name", "lattice"),
    [("normal", ()), ("tiny", ()), ("earnings", (100, 1, 0)), ("quarters", (100, 25, 10))],
)
def test_the_lattice_is_found_and_kept(name, lattice):
    margin = Margin.of(COLUMNS[name])
    assert margin.lattice == lattice
    if lattice:
        steps = (drawn(margin)[1] * lattice[0] - lattice[2]) / lattice[1]
        np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


def test_every_knot_is_a_shared_value_or_a_mean_of_five_rows():
    values = np.append(np.zeros(5), 2.0 ** np.arange(1, 24))
    margin, rest = Margin.of(values), values[5:]
    assert margin.heaps.tolist() == [0]
    means = {rest[a:b].mean() for a in range(len(rest)) for b in range(a + 5, len(rest) + 1)}
    assert set(margin.knots[2:]) <= means


def test_rare_labels_and_rare_gaps_are_never_drawn():
    values = np.repeat([0, 1, 2, 3, np.nan], [50, 4, 30, 5, 4])
    assert set(drawn(Margin.of(values, labels=True, ordered=False))[1]) == {0, 2, 3}


def test_products_and_sums_are_found_and_an_offer_is_not():
    rng = np.random.default_rng(0)
    age, offer, region = (
        rng.integers(20, 60, 500),
        rng.integers(2, size=500),
        rng.integers(3, size=500),
    )
    square = (age**2 / 100).astype(np.float32)
    columns = [
        square,
        age,
        offer,
        offer * rng.integers(2, size=500),
        age * offer,
        *np.eye(3)[region].T,
    ]
    values = np.column_stack(columns).astype(float)
    found = find_formulas(values, np.zeros(8), [7])
    assert {j: formula.terms for j, formula in found.items()} == {
        0: ((1, 1),),
        4: ((1, 2),),
        7: ((), (5,), (6,)),
    }
    for j, formula in found.items():
        np.testing.assert_allclose(formula(values), values[:, j], rtol=1e-6)
