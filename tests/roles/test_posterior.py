"""What the role posterior may and may not count as evidence."""

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import Priors, screen
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.priors import FITTED
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.model import RoleModel
from pyro_cocoiv.roles.posterior import RolePosterior
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.selection import select_terms


def posterior_of(frame, **declared):
    study = prepare(frame, "x", "y", **declared)
    dependence = find_dependence(study)
    form = reduced_form(study, select_terms(study, dependence))
    return RolePosterior(RoleModel(form, dependence, study), study.believed)


def agreeing(tie, rows=4000, seed=0):
    """Five columns with no direct effect, which depend on each other as much as ``tie``."""
    rng = np.random.default_rng(seed)
    d = rng.normal(size=(rows, 5)) + tie * rng.normal(size=(rows, 1))
    u, v, e = rng.normal(size=(3, rows))
    x = 0.5 * d.sum(axis=1) + u + v
    return pd.DataFrame(d, columns=list("abcde")).assign(x=x, y=x + u + e)


@pytest.mark.parametrize("none", [None, 0.2, 0.9])
def test_one_source_leaves_the_chance_of_an_instrument_at_its_prior(none):
    posterior = posterior_of(agreeing(tie=1), priors=Priors(no_instrument=none))
    draws = posterior.sample()
    assert np.mean(draws.sources == 0) == pytest.approx(posterior.prior_none, abs=0.001)
    assert posterior.prior_none == none if none else posterior.prior_none > 1 - FITTED.ceiling
    assert draws.instruments[draws.sources > 0].mean() > 0.8
    np.testing.assert_allclose(draws.probability, draws.instruments.mean(axis=0), atol=0.02)


def test_the_same_columns_confirm_each_other_if_they_are_independent():
    assert posterior_of(agreeing(tie=0)).sample().probability.min() > 0.95


@pytest.mark.parametrize("kind", ["levels", "curve"])
@pytest.mark.parametrize("rows", [3000, 30_000])
def test_a_column_is_not_confirmed_by_its_own_terms(kind, rows):
    """It has no effect of its own on the outcome, so all its terms point to OLS."""
    rng = np.random.default_rng(0)
    age, (w, v, e) = rng.integers(8, size=rows), rng.normal(size=(3, rows))
    w += 0.2 * age
    x = 0.3 * np.sin(age) + 0.2 * w + v
    column = [f"band {k}" for k in age] if kind == "levels" else age + rng.random(rows) / 9
    roles = screen(
        pd.DataFrame({"x": x, "y": x + 2 * w + e, "age": column, "w": w}), "x", "y"
    ).roles
    assert roles["rank"]["age"] == 1
    assert roles["instrument_probability"]["age"] <= FITTED.ceiling + 0.01


def test_a_belief_about_a_lone_column_is_kept_when_nothing_tests_it():
    frame = agreeing(tie=0)[["x", "y", "a"]]
    draws = posterior_of(frame, priors=Priors(instrument={"a": 0.35})).sample()
    assert draws.probability == pytest.approx([0.35], abs=0.001)
    assert draws.instruments.mean() == pytest.approx(0.35, abs=0.03)


def test_columns_that_move_the_treatment_only_together_take_one_role():
    rng = np.random.default_rng(0)
    z, u, e = rng.normal(size=(3, 1000))
    copies = pd.DataFrame(z[:, None] + 0.02 * rng.normal(size=(1000, 4)), columns=list("abcd"))
    answer = screen(copies.assign(x=z + u, y=z + 2 * u + e), "x", "y")
    assert answer.roles["first_stage_f"].max() < 4
    assert answer.effect().instruments == tuple("abcd")
    declared = screen(copies.assign(x=z + u, y=z + 2 * u + e), "x", "y", instruments="a")
    assert declared.roles["instrument_probability"].tolist() == [1, 0, 0, 0]
