import numpy as np
import pyro.distributions as dist
import pytest
import torch

from pyro_cocoiv.simulation.conditionals import Cells, Conditionals
from pyro_cocoiv.simulation.margins import Margin


def test_cells_have_the_density_and_the_draws_of_a_categorical():
    logits = torch.tensor(np.random.default_rng(0).normal(size=(3, 40, 5))).transpose(0, 1)
    ours, plain, draws = Cells(logits.log_softmax(-1)), dist.Categorical(logits=logits), []
    for distribution in (ours, plain):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            draws.append(distribution.sample((2,)))
    torch.testing.assert_close(*draws)
    for value in (draws[0], draws[0][0], torch.tensor(4)):
        torch.testing.assert_close(ours.log_prob(value), plain.log_prob(value))


@pytest.mark.usefixtures("own_state")
def test_the_networks_follow_their_equation():
    rng = np.random.default_rng(0)
    values = rng.normal(size=400), np.where(rng.random(400) < 0.2, np.nan, rng.poisson(2, 400))
    margins = [*map(Margin.of, values), Margin.of(1.0 * rng.integers(4, size=400), True, False)]
    networks, features = Conditionals(margins, 3).double(), rng.normal(1, 2, (400, 5))
    cells = np.column_stack([rng.integers(size, size=400) for size in networks.sizes])
    networks.initialize(features, cells, np.ones((3, 5), bool), np.zeros((3, 5), bool))
    for weights in networks.requires_grad_(False).parameters():
        weights.copy_(torch.tensor(rng.normal(0, 0.3, weights.shape)))
    found = networks(torch.tensor(features.T), slice(None)).probs.numpy()
    state = dict(networks.named_buffers()) | dict(networks.named_parameters())
    for k, size in enumerate(networks.sizes):
        own = {name: stacked[k].numpy() for name, stacked in state.items()}
        inputs = (features[:, own["parents"]] - own["center"]) @ own["whitener"]
        hidden = np.tanh(inputs @ own["first"] + own["bias"])
        outputs = (inputs @ own["line"] + hidden @ own["second"] + own["offset"]) * own["gain"]
        shift, tilts, gap, sharpness, waves = np.split(outputs, [1, 5, 6, 7], axis=1)
        mean = inputs @ own["start"] + own["noise"] * shift
        sd = own["noise"] * np.exp(-2 * np.tanh(sharpness / 4))
        score, recorded = own["fixed"][[0, 6]]
        logits = own["log_shares"] + own["base"] + tilts @ own["fixed"][2:6]
        logits += recorded * (gap - np.log(sd) - ((score - mean) / sd) ** 2 / 2)
        logits += waves @ (own["fixed"][7:] + own["learned"] * own["unordered"])
        expected = np.exp(logits[:, :size])
        expected /= expected.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(found[:, k, :size], expected, atol=1e-6)
