import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IVLIML

from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.directions import find_directions
from pyro_cocoiv.roles.profile import profile
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.relevance import relevance
from pyro_cocoiv.roles.selection import linear_term, select_terms


def read(frame, linear=False):
    study = prepare(frame, "x", "y")
    dependence = find_dependence(study)
    terms = [linear_term(study, j) for j in sorted(study.schema.positions)]
    form = reduced_form(study, terms if linear else select_terms(study, dependence))
    directions = find_directions(form, dependence.units)
    return study, form, {study.names(own.columns)[0]: own for own in directions}


def curved(rows=3000):
    """z is an instrument that acts through a curve, and w is a control with a curve of its own."""
    z, w, u, e = np.random.default_rng(0).normal(size=(4, rows))
    w = w + 0.5 * z
    x = np.sin(2 * z) + z + w + u
    return pd.DataFrame({"x": x, "y": x + np.cos(2 * w) + u + e, "z": z, "w": w})


def test_a_categorys_direction_is_limls_estimate():
    rng = np.random.default_rng(0)
    level, (w, u, e) = rng.integers(6, size=1500), rng.normal(size=(3, 1500))
    x = 0.15 * level + w + u
    frame = pd.DataFrame({"x": x, "y": 2 * x + w + u + e, "w": w, "g": [f"g{k}" for k in level]})
    study, form, directions = read(frame, linear=True)
    g, pi = directions["g"].coefficients
    levels = pd.get_dummies(frame["g"], drop_first=True, dtype=float)
    liml = IVLIML(frame["y"], frame[["w"]].assign(one=1), frame["x"], levels).fit()
    assert form.effect(-g / pi) * study.schema.effect_unit == pytest.approx(liml.params["x"], 1e-4)
    assert directions["g"].misfit == pytest.approx(liml.anderson_rubin.stat, rel=0.15)


def test_the_straight_form_is_the_regression_on_the_linear_terms():
    (study, form, _), (_, lines, _) = read(curved()), read(curved(), linear=True)
    straight = form.straight()
    assert len(form.term) > len(straight.term) == 2
    np.testing.assert_allclose(straight.classical, lines.classical)
    implied = [own.effect(-own.outcome / own.treatment) for own in (straight, lines)]
    np.testing.assert_allclose(*implied)
    found = straight.predictability([np.array([0]), np.array([1])])
    np.testing.assert_allclose(found, profile(study)["predictability"], atol=1e-6)


def test_a_controls_curve_disagrees_and_an_instruments_does_not():
    directions = read(curved())[2]
    assert len(directions["z"].positions) > 1
    assert directions["z"].discord < 0.05 < 0.99 < directions["w"].discord


def test_a_product_counts_for_the_stronger_of_its_columns_alone():
    z, w, u, e = np.random.default_rng(0).normal(size=(4, 3000))
    x = z + 0.1 * w + z * w + u
    directions = read(pd.DataFrame({"x": x, "y": x + w + u + e, "z": z, "w": w}))[2]
    assert len(directions["z"].positions) > len(directions["w"].positions) == 1


def test_a_weak_column_counts_only_among_many_like_it():
    chances = []
    for others in (0.0, 0.06):
        rng = np.random.default_rng(0)
        d, (u, e) = rng.normal(size=(2500, 100)), rng.normal(size=(2, 2500))
        x = d @ rng.normal(0, others, 100) + u
        directions = read(pd.DataFrame(d).assign(x=x, y=x + u + e), linear=True)[2].values()
        weak = np.argmin([abs(own.first_stage - 4) for own in directions])
        chances.append(relevance(list(directions))[weak])
    assert chances[0] < 0.3 < 0.8 < chances[1]
