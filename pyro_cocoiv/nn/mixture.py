"""A learnable mixture of diagonal Gaussians."""

import warnings
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

_MAX_FIT_ROWS = 5000


class _Mixture(dist.MixtureSameFamily):
    """torch's own support has no bijection, which NUTS and an ``AutoGuide`` need."""

    @property
    def support(self) -> Any:
        return self.component_distribution.support


class GaussianMixture(nn.Module):
    """Mixture weights, locations and scales, for use as a prior."""

    def __init__(self, components: int, width: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(components))
        self.locs = nn.Parameter(torch.randn(components, width))
        self.log_scales = nn.Parameter(torch.zeros(components, width))

    def weights(self) -> dist.Categorical:
        """The distribution of the component."""
        return dist.Categorical(logits=self.logits)

    def component(self, index: Tensor) -> dist.TorchDistribution:
        """The Gaussian of each component in ``index``."""
        return dist.Normal(self.locs[index], self.log_scales[index].exp()).to_event(1)

    def marginal(self) -> dist.TorchDistribution:
        """The mixture with its component summed out."""
        components = dist.Normal(self.locs, self.log_scales.exp()).to_event(1)
        return _Mixture(self.weights(), components)

    @torch.no_grad()
    def fit(self, points: Tensor) -> None:
        """Set the parameters by expectation maximisation on ``points`` (rows, width)."""
        from sklearn import mixture
        from sklearn.exceptions import ConvergenceWarning

        estimator = mixture.GaussianMixture(
            len(self.logits),
            covariance_type="diag",
            init_params="k-means++",
            reg_covar=1e-2,
            random_state=int(torch.randint(2**31, ())),
        )
        with warnings.catch_warnings():
            # This is only a starting point; SVI carries on from it.
            warnings.simplefilter("ignore", ConvergenceWarning)
            estimator.fit(points[:_MAX_FIT_ROWS].double().cpu().numpy())
        self.logits.copy_(torch.from_numpy(estimator.weights_).log())
        self.locs.copy_(torch.from_numpy(estimator.means_))
        self.log_scales.copy_(0.5 * torch.from_numpy(estimator.covariances_).log())


class IndependentMixtures(nn.Module):
    """One mixture of Gaussians for each coordinate, independent of the others."""

    def __init__(self, components: int, width: int) -> None:
        super().__init__()
        self.coordinates: Any = nn.ModuleList(GaussianMixture(components, 1) for _ in range(width))

    def forward(self) -> dist.TorchDistribution:
        logits, locs, log_scales = (
            torch.stack([mixture.get_parameter(name).flatten() for mixture in self.coordinates])
            for name in ("logits", "locs", "log_scales")
        )
        components = dist.Normal(locs, log_scales.exp())
        return _Mixture(dist.Categorical(logits=logits), components).to_event(1)

    def fit(self, points: Tensor) -> None:
        """:meth:`GaussianMixture.fit` for each column of ``points``."""
        for mixture, column in zip(self.coordinates, points.split(1, dim=-1), strict=True):
            mixture.fit(column)
