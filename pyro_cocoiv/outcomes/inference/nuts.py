"""Pyro's NUTS, in coordinates that a normal approximation whitens."""

import torch
from pyro.infer import MCMC, NUTS
from torch import Tensor

from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.laplace import Gaussian
from pyro_cocoiv.outcomes.inference.variational import potential
from pyro_cocoiv.regression.linalg import Array


def nuts(
    density: Density, normal: Gaussian, chains: int, count: int, depth: int
) -> tuple[Array, int]:
    """Vectors (chains, count / chains, size), and the number of divergences.

    The chains are independent copies of the posterior within one run, so that each gradient serves
    them all. They share a step size and the length of each path.
    """
    mean, root, length = torch.tensor(normal.mean), torch.tensor(normal.root.T), count // chains

    def total(point: dict[str, Tensor]) -> Tensor:
        return potential(density, mean + point["white"] @ root).sum()

    kernel = NUTS(potential_fn=total, step_size=0.3, adapt_mass_matrix=False, max_tree_depth=depth)
    start = {"white": torch.randn(chains, density.size)}
    run = MCMC(kernel, length, max(40, length // 3), start, disable_progbar=True)
    with torch.enable_grad():
        run.run()
    vectors = mean + run.get_samples()["white"].transpose(0, 1) @ root
    return vectors.numpy(), len(run.diagnostics()["divergences"]["chain 0"])
