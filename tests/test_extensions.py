"""Extensions to the model and the guide work, or fail loudly."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import RenyiELBO, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal
from pyro.nn import PyroModule, PyroSample
from scipy import stats

from pyro_cocoiv import CoCoIV, Guide, InputError, Model, compare, datasets, load, plots


class Blind(Guide):
    def z_dist(self, inputs):
        return super().z_dist(0 * inputs)


class LeakyGuide(Guide):
    """q(z | d, c), through a weight that starts at ``gate``."""

    gate = 1.0

    def __init__(self, spec):
        super().__init__(spec)
        self.weight = torch.nn.Parameter(torch.tensor(self.gate))

    def sample_row_latents(self, d):
        c = pyro.sample("c", self.c_dist(self.c_inputs(d), None))
        loc, scale = self.z_encoder(self.z_inputs(d))
        pyro.sample("z", dist.Normal(loc + self.weight * c[..., :1], scale).to_event(1))


class LaterLeakyGuide(LeakyGuide):
    gate = 0.0


class LeakyPrior(Model):
    def z_dist(self, d):
        loc, scale = self.z_prior(self.z_inputs(d))
        return dist.Normal(loc + d.sum(-1, keepdim=True), scale).to_event(1)


@pytest.mark.parametrize(
    "classes", [{"guide": LeakyGuide}, {"guide": LaterLeakyGuide}, {"model": LeakyPrior}]
)
def test_a_control_in_z_is_refused(quick, mixed_table, classes):
    with pytest.raises(InputError, match=r"In \w*Leaky\w+, z changes when the controls"):
        quick(**classes).fit(mixed_table, "x", "y", instruments="offer")


class PoissonHead(Model):
    def outcome_dist(self, treatment, c):
        return dist.Poisson(super().outcome_dist(treatment, c).mean.clamp(max=5).exp())


class PoissonDecoder(Model):
    def continuous_dist(self, loc):
        return dist.Poisson(loc.exp())


@pytest.fixture
def counted(mixed_table):
    rng = np.random.default_rng(0)
    visits = np.where(mixed_table["age"].isna(), np.nan, rng.poisson(12, 600))
    return mixed_table.assign(y=rng.poisson(np.exp(mixed_table["x"] / 4)), visits=visits)


@pytest.mark.parametrize(
    ("model", "advice"), [(PoissonHead, "outcome_model="), (PoissonDecoder, "counts=")]
)
def test_a_poisson_never_sees_standardised_numbers(quick, counted, model, advice):
    with pytest.raises(InputError, match=f"Poisson likelihood.*{advice}"):
        quick(model=model).fit(counted, "x", "y")


def test_the_summary_says_that_an_outcome_head_shapes_only_c(quick, counted):
    fit = quick(model=PoissonHead, standardize=False).fit(counted, "x", "y", instruments="offer")
    assert "shapes C alone" in " ".join(fit.summary().split())


def test_count_covariates_keep_their_units(quick, counted, tmp_path):
    question = {"instruments": "offer", "controls": "visits", "counts": "visits"}
    quick(epochs=8).fit(counted, "x", "y", **question).save(tmp_path / "fit", rows=True)
    fit = load(tmp_path / "fit")
    drawn = (
        fit.to_arviz(draws=5, stage="networks")
        .prior_predictive["d"]
        .sel(column="visits")
        .to_numpy()
    )
    assert np.nanmax(drawn % 1) == 0
    assert (np.nanmean(drawn), np.isnan(drawn).mean()) == pytest.approx((12, 0.2), rel=0.3)
    model, d = fit.models[0], torch.tensor(fit.study.schema.encode(counted.dropna()[:1])).float()
    likelihood = model.d_dist(torch.zeros(1, model.spec.z_dim), torch.zeros(1, model.spec.c_dim))
    more = torch.tensor(
        fit.study.schema.encode(counted.dropna()[:1].eval("visits = visits + 1"))
    ).float()
    counts = counted.dropna()["visits"].iloc[0] + np.arange(2)
    expected = np.diff(stats.poisson.logpmf(counts, likelihood.count.rate.item()))
    assert (likelihood.log_prob(more) - likelihood.log_prob(d)).item() == pytest.approx(
        expected, abs=1e-4
    )
    with pytest.raises(InputError, match="'income' is in counts="):
        quick().fit(counted, "x", "y", counts="income")


class Shifted(Model):
    """A shift of the decoder, one for each region, and a prior that the data cannot move."""

    def __init__(self, spec):
        super().__init__(spec)
        self.regions = spec.schema.features([spec.schema.names.index("region")])
        self.unused = PyroSample(dist.Normal(5.0, 0.3))
        self.inner = PyroModule()
        self.inner.spread = PyroSample(dist.LogNormal(0.0, 1.0))

    def sample_globals(self):
        super().sample_globals()
        with pyro.plate("regions", len(self.regions)):
            self.shift = pyro.sample("shift", dist.Normal(0.0, 1.0))

    def continuous_dist(self, loc):
        return dist.Normal(loc + self.shift.mean(), 0.3 + self.inner.spread)


class Correlated(Guide):
    def global_guide(self, model):
        return AutoMultivariateNormal(model)


@pytest.mark.parametrize("guide", [Guide, Correlated])
def test_shared_latents_are_inferred_exported_once_and_saved(quick, mixed_table, tmp_path, guide):
    fit = quick(model=Shifted, guide=guide, epochs=6).fit(
        mixed_table, "x", "y", instruments="offer"
    )
    fit.save(tmp_path / "fit", rows=True)
    posterior = fit.to_arviz(draws=20, max_rows=30).posterior
    assert posterior["shift"].dims == ("chain", "draw", "network", "shift_dim")
    assert (posterior["shift"].shape, posterior["unused"].shape) == ((1, 20, 3, 3), (1, 20, 3))
    assert float(posterior["unused"].mean()) == pytest.approx(5, abs=0.4)
    assert 0 < float(np.log(posterior["inner.spread"]).std("draw").max()) < 0.5
    first, second = (
        torch.cat([p.flatten() for p in g.shared.parameters()]) for g in fit.guides[:2]
    )
    assert not torch.equal(first, second)
    assert load(tmp_path / "fit").to_arviz(draws=20, max_rows=30).posterior.equals(posterior)
    assert np.isfinite(fit.score(draws=25, max_rows=30)).all()
    assert np.isfinite(fit.check(draws=3)["upper"]).all()


class SameModel(Model):
    def forward(self, *arguments):
        super().forward(*arguments)


class SameGuide(Guide):
    pass


@pytest.mark.parametrize("case", ["mixed columns", "binary", "paper", "latent"])
def test_subclasses_that_change_nothing_give_the_same_bits(case, mixed_table):
    binary = datasets.strong(600, treatment="binary").frame
    binary["visits"] = binary.index % 7
    build, frame, columns = {
        "mixed columns": (CoCoIV, mixed_table, {}),
        "binary": (CoCoIV, binary, {"counts": ["visits"]}),
        "paper": (partial(CoCoIV.paper, hidden=8, batch_size=256), binary, {}),
        "latent": (partial(CoCoIV, split="latent"), datasets.mixed(2000).frame, {}),
    }[case]
    build = partial(build, epochs=2, pretrain_epochs=2, progress=False, device="cpu")
    stock = build().fit(frame, "x", "y", **columns)
    subclassed = build(model=SameModel, guide=SameGuide).fit(frame, "x", "y", **columns)
    assert stock.history.equals(subclassed.history)
    assert stock.instruments(frame).equals(subclassed.instruments(frame))
    for programs in zip(
        (*stock.models, *stock.guides), (*subclassed.models, *subclassed.guides), strict=True
    ):
        torch.testing.assert_close(*(program.state_dict() for program in programs), rtol=0, atol=0)


def test_a_subclass_may_keep_state_in_python(quick, mixed_table):
    calls = []

    class Annealed(Model):
        def information(self, z, c):
            calls.append(1)
            return super().information(z, c) / len(calls)

    quick(model=Annealed, epochs=2, epoch_steps=20).fit(mixed_table, "x", "y")
    assert len(calls) > 40


@pytest.mark.parametrize("seeds", [[0], [0, 1]], ids=["looped", "vmapped"])
def test_a_guide_may_have_nothing_to_train(seeds):
    class Frozen(Guide):
        def __init__(self, spec):
            super().__init__(spec)
            for parameter in self.requires_grad_(False).parameters():
                parameter.fill_(0.1)

        def pretraining(self):
            return nullcontext()

    estimator = CoCoIV.paper(guide=Frozen, hidden=8, pretrain_epochs=1, epochs=2, progress=False)
    for fit in estimator.replicate(datasets.paper(200).frame, "x", "y", seeds=seeds):
        assert all((parameter == 0.1).all() for parameter in fit.guides[0].parameters())


@pytest.mark.parametrize(
    "choice",
    [
        {"elbo": TraceMeanField_ELBO()},
        {"particles": 2},
        {"optimizer": partial(torch.optim.RMSprop, lr=0.003)},
        {"optimizer": pyro.optim.ClippedAdam({"lr": 0.01})},
    ],
)
def test_each_choice_changes_the_training_and_still_learns(quick, mixed_table, choice):
    usual, chosen = (
        quick(**given).fit(mixed_table, "x", "y", instruments="offer") for given in ({}, choice)
    )
    loss = chosen.history["loss"].groupby("epoch").mean()
    assert loss.iloc[-1] < loss.iloc[0]
    assert not np.allclose(chosen.history["loss"], usual.history["loss"])


def test_an_elbo_without_a_differentiable_loss_is_refused(quick):
    with pytest.raises(InputError, match="differentiable_loss"):
        quick(elbo=RenyiELBO())


def test_a_callback_sees_each_epoch_and_can_stop(quick, mixed_table):
    seen = []
    fit = quick(epochs=9, callback=lambda epoch, terms: seen.append(terms) or epoch == 2)
    history = fit.fit(mixed_table, "x", "y").history
    assert seen[-1]["held_out"].tolist() == history.xs(2, level="epoch")["held_out"].tolist()
    assert len(history) == 2 * 3


def test_the_history_plot_marks_each_folds_chosen_epoch(strong_fit):
    marks = [
        line.get_xdata()[0] for line in plots.history(strong_fit).lines if line.get_marker() == "^"
    ]
    assert marks == [loss.idxmin()[1] for _, loss in strong_fit.history["held_out"].groupby("fold")]


def test_noise_for_z_ranks_last_by_many_standard_errors(quick, strong):
    arguments = {"estimator": quick(), "jobs": 1, "instruments": strong.instruments}
    table = compare(strong.frame, "x", "y", guides=[Blind, Guide], **arguments)
    assert (list(table["guide"]), list(table["rank"])) == (["Blind", "Guide"], [2, 1])
    assert np.diff(table["treatment_score"]) > 3 * table["gap_se"].iloc[0] > 0


def test_the_check_sees_that_the_networks_miss_the_tie_between_x_and_y(strong_fit):
    assert strong_fit.check(draws=50, stage="networks")["p_value"]["y", "correlation with x"] < 0.05
