import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import InputError, datasets, screen


def covers(interval, value):
    return interval[0] <= value <= interval[1]


class TestUnidentified:
    @pytest.fixture(scope="class")
    @classmethod
    def truth(cls):
        return datasets.one_vs_proxies(3000, seed=210)

    def test_rivals_are_listed_if_no_two_candidates_agree(self, quick):
        rng = np.random.default_rng(0)
        d, u = rng.normal(size=(3000, 3)), rng.normal(size=3000)
        x = 0.6 * d.sum(axis=1) + u + rng.normal(size=3000)
        y = 3 * x + d @ [0, 0.4, -0.4] + 0.3 * u + rng.normal(size=3000)
        fit = quick().fit(pd.DataFrame(d).assign(x=x, y=y), "x", "y", candidates=range(3))
        effect = fit.effect()
        readings = {effect.instruments: effect.estimate}
        readings |= {rival.columns: rival.estimate for rival in effect.rivals}
        implied = {(name,): value for name, value in fit.roles["implied_effect"].items()}
        assert (effect.verdict, effect.interval) == ("ambiguous", (-np.inf, np.inf))
        assert "There may be no valid candidate" in effect.reason
        assert readings == pytest.approx(implied, abs=0.05)
        assert "Rival instruments" in fit.summary()
        assert "declare" in fit.summary()
        band = fit.response([2.0]).iloc[0]
        assert covers((band["lower"], band["upper"]), 6)

    @pytest.mark.parametrize("role", ["instruments", "controls"])
    def test_only_declaring_the_instrument_settles_it(self, quick, truth, role):
        fit = quick().fit(truth.frame, "x", "y", **{role: getattr(truth, role)})
        assert fit.effect().verdict == ("identified" if role == "instruments" else "unconfirmed")
        assert fit.effect().estimate == pytest.approx(3, abs=0.15)
        declared = fit.roles[fit.roles["declared"]]
        assert set(declared.index) == set(getattr(truth, role))
        assert (declared["instrument_probability"] == (role == "instruments")).all()


# Columns with large direct effects, and columns that move nothing, nearly always get
# no_instrument. The other tables offer a candidate, and must still bound nothing.
@pytest.mark.parametrize("relevant", [True, False])
def test_no_instrument_gives_no_number(quick, relevant):
    frames = [datasets.none(3000, seed=seed).frame for seed in range(200, 212)]
    if relevant:
        frames = [
            frame.assign(y=frame["y"] + 30 * frame.iloc[:, 2:].sum(axis=1)) for frame in frames
        ]
    else:
        rng = np.random.default_rng(0)
        frames = [frame.assign(x=rng.normal(size=len(frame))) for frame in frames]
    effects = [screen(frame, "x", "y").effect() for frame in frames]
    assert all(effect.verdict != "identified" for effect in effects)
    assert all(effect.interval == (-np.inf, np.inf) for effect in effects)
    refused = [
        frame
        for frame, effect in zip(frames, effects, strict=True)
        if effect.verdict == "no_instrument"
        and ("by more than chance" in effect.reason) != relevant
    ]
    assert len(refused) >= 10

    fit = quick().fit(refused[0], "x", "y")
    assert (fit.effect().verdict, fit.effect().estimate) == ("no_instrument", None)
    for ask in (lambda: fit.instruments(refused[0]), lambda: fit.response([0]), fit.sensitivity):
        with pytest.raises(InputError, match="found no instrument"):
            ask()


@pytest.mark.parametrize(
    "shape", [lambda v: v, np.exp, lambda v: v > 0], ids=["linear", "skewed", "binary"]
)
def test_a_table_of_proxies_alone_is_not_identified(quick, shape):
    truth = datasets.proxies(3000, seed=214, instruments=0)
    frame = truth.frame.assign(**{name: shape(truth.frame[name]) for name in truth.controls})
    effect = quick(epochs=1).fit(frame, "x", "y").effect()
    assert effect.verdict != "identified"
    assert covers(effect.interval, 3)


def test_declared_instruments_that_disagree_are_called_out():
    def called_out(seed):
        truth = datasets.rivals(2000, seed=seed)
        declared = [*truth.instruments, truth.controls[0]]
        effect = screen(truth.frame, "x", "y", instruments=declared).effect()
        return (
            effect.verdict == "ambiguous"
            and "contradict" in effect.reason
            and {rival.columns[0] for rival in effect.rivals} == set(declared)
            and covers(effect.interval, 3)
        )

    # The rate is about 0.97, since the valid column's own interval can miss.
    assert sum(map(called_out, range(200, 210))) >= 7


def test_a_lone_declared_instrument_can_be_outvoted():
    def outvoted(seed):
        truth = datasets.proxies(4000, seed=seed, instruments=5)
        effect = screen(truth.frame, "x", "y", instruments=truth.controls[:1]).effect()
        return (
            effect.verdict == "ambiguous"
            and set(effect.rivals[0].columns) == set(truth.instruments)
            and covers(effect.interval, 3)
        )

    # The rate is about 0.95 with five columns that agree, and 0.8 with three.
    assert sum(map(outvoted, range(200, 208))) >= 5


def test_cards_weak_instrument_gives_an_unbounded_set(quick):
    frame = datasets.load_card().drop(columns="nearc4")
    fit = quick().fit(frame, "educ", "lwage", instruments=["nearc2"])
    effect = fit.effect()
    assert (effect.weak, effect.verdict, effect.interval) == (True, "ambiguous", (-np.inf, np.inf))
    assert len(effect.confidence_set) == 2
    assert fit.roles["instrument_probability"].drop("nearc2").max() < 0.2
    assert "Anderson-Rubin" in fit.summary()
    assert np.isinf(fit.response([10, 16])[["lower", "upper"]]).all(axis=None)


def test_clusters_reach_the_roles_and_the_interval(quick):
    rng = np.random.default_rng(1)
    village = np.arange(2400) // 30
    offer, u, noise = rng.normal(size=(3, 80))[:, village]
    x = offer + u + rng.normal(size=2400)
    frame = pd.DataFrame({"x": x, "y": x + 2 * u + rng.normal(size=2400), "offer": offer})
    frame = frame.assign(noise=noise, village=village)
    clustered = quick().fit(frame, "x", "y", cluster="village")
    naive = quick().fit(frame, "x", "y", covariates=["noise"], instruments=["offer"])
    assert "offer" in clustered.effect().instruments
    assert covers(clustered.effect().conditional_interval, 1)
    assert clustered.effect().std_error > 3 * naive.effect().std_error


def test_sensitivity_undoes_a_planted_direct_effect(quick, mixed_table):
    clean = quick().fit(mixed_table, "x", "y", instruments=["offer"])
    offer = mixed_table["offer"]
    planted = mixed_table.assign(y=mixed_table["y"] + 0.5 * offer / offer.std())
    spoiled = quick().fit(planted, "x", "y", instruments=["offer"])
    assert spoiled.effect().estimate > clean.effect().estimate + 0.4
    undone = spoiled.sensitivity([0.5])["estimate"].iloc[0]
    assert undone == pytest.approx(clean.effect().estimate, abs=0.02)
    assert clean.sensitivity([clean.effect().breakdown])["lower"].iloc[0] == pytest.approx(
        0, abs=1e-9
    )
