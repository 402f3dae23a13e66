import pyro.distributions as dist
import pytest
import torch

from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.nn.likelihood import Covariates, Layout

pytestmark = pytest.mark.usefixtures("own_state")


@pytest.fixture
def parts(mixed_table):
    study = prepare(mixed_table, "x", "y")
    output = torch.randn(study.d.shape)
    columns = Covariates(Layout(study.schema), output, lambda loc: dist.Normal(loc, 0.7))
    place = {name: study.schema.features([j]) for j, name in enumerate(study.schema.names)}
    return torch.tensor(study.d).float(), output, columns, place


def test_each_column_gets_its_own_likelihood(parts):
    d, output, columns, place = parts
    (income,), (offer,), (age, gap), region = (
        place[n] for n in ("income", "offer", "age", "region")
    )
    expected = (
        dist.Normal(output[:, income], 0.7).log_prob(d[:, income])
        + dist.Bernoulli(logits=output[:, offer]).log_prob(d[:, offer])
        + dist.OneHotCategorical(logits=output[:, region]).log_prob(d[:, region])
        + dist.Bernoulli(logits=output[:, gap]).log_prob(d[:, gap])
        + dist.Normal(output[:, age], 0.7).log_prob(d[:, age]) * (1 - d[:, gap])
    )
    torch.testing.assert_close(columns.log_prob(d), expected)


def test_draws_have_the_right_means(parts):
    _, output, columns, place = parts
    mean = columns.sample((400,)).mean(0)
    for name, link in {
        "income": lambda v: v,
        "offer": torch.sigmoid,
        "region": lambda v: v.softmax(1),
    }.items():
        torch.testing.assert_close(
            mean[:, place[name]], link(output[:, place[name]]), atol=0.16, rtol=0
        )
