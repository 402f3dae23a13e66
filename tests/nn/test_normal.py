import pyro.distributions as dist
import pytest
import torch

from pyro_cocoiv.nn.normal import SharedNormal


@pytest.mark.parametrize("shape", [(), (3,), (5, 3), (2, 4, 5, 3)])
def test_the_density_and_its_gradients_are_pyros(shape):
    generator = torch.Generator().manual_seed(0)
    loc, scale, value = (
        torch.rand(own, generator=generator, dtype=torch.float64).add(0.1).requires_grad_()
        for own in ((4, 1, 3), (3,), shape)
    )
    results = []
    for family in (SharedNormal, dist.Normal):
        density = family(loc, scale).expand([4, 5, 3]).log_prob(value)
        results.append([density, *torch.autograd.grad(density.sin().sum(), [loc, scale, value])])
    torch.testing.assert_close(*results)


def test_pyro_takes_it_for_a_normal():
    ours, standard = SharedNormal(torch.ones(2), torch.tensor(2.0)), dist.Normal(0.0, 1.0)
    expected = torch.distributions.kl_divergence(dist.Normal(torch.ones(2), 2.0), standard)
    torch.testing.assert_close(torch.distributions.kl_divergence(ours, standard), expected)
    with pytest.raises(ValueError, match="support"):
        SharedNormal(torch.ones(2), torch.ones(2), validate_args=True).log_prob(
            torch.tensor(torch.nan)
        )
