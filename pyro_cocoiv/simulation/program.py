"""The generative story of a whole table."""

from collections.abc import Callable
from typing import Protocol, get_args

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv.regression.linalg import Array, Indices, Mask
from pyro_cocoiv.simulation.conditionals import Conditionals
from pyro_cocoiv.simulation.layout import Role, Shock, TableLayout

Conditional = Callable[[Tensor, slice], dist.TorchDistribution]

# The networks' predictions of the treatment: from Z, and from both latents.
PREDICTIONS = 2
MAX_PARENTS = 48
# The parents of all the covariates together, which bounds the time and memory for a wide table.
_ALL_PARENTS = 8192
# The earlier fields that each kind may not read. That keeps the instruments valid, and leaves the
# outcome one hidden cause for each treatment.
_UNREAD: dict[Role, tuple[Role, ...]] = {
    "control": get_args(Shock),
    "instrument": ("treatment shock", "outcome shock"),
    "unused": get_args(Shock),
    "instrument shock": ("unused",),
    "treatment shock": ("unused", "instrument shock"),
    "outcome shock": ("unused", "instrument shock", "instrument", "treatment shock"),
    "treatment": ("unused", "instrument shock"),
    "outcome": ("unused", "instrument shock", "instrument", "treatment shock"),
}


class TableRows(Protocol):
    """Rows of a table: a minibatch that is observed, or new ones that are filled in."""

    def sample(self, name: str, conditional: Conditional) -> None:
        """Observe or draw the cells of one site's columns."""


class TableModel(nn.Module):
    """The story that ``simulate`` draws from. Override one ``*_dist`` method to change one site.

    Each column is cut into cells that follow its own distribution. For each row, in turn::

        covariates   each control given those before it, then each instrument given all those
        treatments   each given the covariates, and what the guides' Z and C predict from them
        outcome      given the controls, the treatments, the response h(x, w) and the hidden cause

    The hidden cause is what the first stage's index leaves of a treatment. So the outcome reads
    that index beside the treatment, and no instrument.

    A ``*_dist`` method gets the rows' ``features`` (features, rows) and a slice of its site's
    columns, and returns a distribution over their cells, of batch shape (rows, columns).
    """

    # Settings that train the networks for less than the default take fewer steps here too.
    steps = 600
    learning_rate = 0.03

    slopes: Tensor

    def __init__(self, layout: TableLayout) -> None:
        super().__init__()
        self.layout = layout
        self.sites = {
            "covariates": layout.having("control", "instrument", "unused", *get_args(Shock)),
            "treatments": layout.having("treatment"),
            "outcome": layout.having("outcome"),
        }
        # After the columns' features come the predictions, the indices and then the response.
        self.read = len(layout.owners) + PREDICTIONS
        self.register_buffer(
            "slopes", torch.zeros(2 * len(self.sites["treatments"]) + 1, self.read)
        )
        self.width = self.read + len(self.slopes) + len(self.sites["treatments"]) + 1
        self.covariates, self.treatments, self.outcome = map(self._network, self.sites.values())

    @classmethod
    def qualified_name(cls) -> str:
        """The name under which saved files record this class."""
        return f"{cls.__module__}.{cls.__qualname__}"

    def forward(self, rows: TableRows) -> None:
        """Run the story on observed rows, or fill in new ones."""
        pyro.module("table", self)
        pyro.factor("prior", self.log_prior())
        rows.sample("covariates", self.covariates_dist)
        rows.sample("treatments", self.treatments_dist)
        rows.sample("outcome", self.outcome_dist)

    def covariates_dist(self, features: Tensor, columns: slice) -> dist.TorchDistribution:
        """p(covariate | those before it)."""
        return self.covariates(features, columns)

    def treatments_dist(self, features: Tensor, columns: slice) -> dist.TorchDistribution:
        """p(treatment | covariates, the treatments before it)."""
        return self.treatments(features, columns)

    def outcome_dist(self, features: Tensor, columns: slice) -> dist.TorchDistribution:
        """p(outcome | controls, treatments, hidden cause)."""
        return self.outcome(features, columns)

    def log_prior(self) -> Tensor:
        """The log density of the weights."""
        return self.covariates.log_prior() + self.treatments.log_prior() + self.outcome.log_prior()

    def readable(self, position: int) -> Mask:
        """Which features the field at this position may depend on."""
        layout, field = self.layout, self.layout.fields[position]
        before = np.arange(len(layout.fields)) < position
        if field.group is not None:
            before &= [own.group == field.group for own in layout.fields]
        before[layout.having(*_UNREAD[field.role])] = False
        mask = np.zeros(self.width, bool)
        mask[: len(layout.owners)] = before[layout.owners]
        mask[len(layout.owners) : -1] = field.role == "treatment"
        mask[self.read :] |= field.role == "outcome"
        return mask

    @torch.no_grad()
    def fit_indices(self, features: Array, weights: Array | None) -> None:
        """Fit the ``slopes`` that sum many ``features`` (rows, features) up, by least squares.

        They give what the instruments add to each treatment beyond the controls, and then what the
        controls predict of each treatment and of the outcome.
        """
        layout, owners = self.layout, self.layout.owners
        first = np.searchsorted(owners, np.arange(len(layout.fields)))
        linear = ~np.array([field.margin.ordered for field in layout.fields])[owners]
        linear[first] = True
        w, z = (
            np.flatnonzero(linear & np.isin(owners, layout.having(role)))
            for role in ("control", "instrument")
        )
        both = np.concatenate([w, z, [len(owners)] * bool(len(z))]).astype(np.intp)
        rows = features[:, np.concatenate([both, first[layout.having("treatment", "outcome")]])]
        gram = np.cov(rows.T, aweights=weights)
        # A ridge that matters only where the columns are nearly as many as the rows.
        ridge = (np.diag(gram) + 1e-6) * ((len(both) / len(rows)) ** 2 + 1e-7)
        size, count, ridged = len(both), len(w), gram + np.diag(ridge)
        index = np.linalg.solve(ridged[:size, :size], gram[:size, size:-1])
        targets = np.hstack([gram[:count, count:size] @ index[count:], gram[:count, size:]])
        through, alone = np.hsplit(
            np.linalg.solve(ridged[:count, :count], targets), [index.shape[1]]
        )
        index[:count] = -through
        slopes = np.zeros((self.read, len(self.slopes)))
        slopes[both, : index.shape[1]], slopes[w, index.shape[1] :] = index, alone
        self.slopes.copy_(torch.as_tensor(slopes.T))

    def initialize(self, features: Array, cells: Indices) -> None:
        """Start the networks from ``features`` (rows, features) and ``cells`` (rows, fields)."""
        # The summaries come first, since the treatments and the outcome may have few parents.
        needed = np.arange(self.width) >= len(self.layout.owners)
        needed[: len(self.layout.owners)] = np.isin(self.layout.owners, self.sites["treatments"])
        for name, positions in self.sites.items():
            readable = np.array([self.readable(position) for position in positions])
            getattr(self, name).initialize(features, cells[:, positions], readable, needed)

    def _network(self, positions: list[int]) -> Conditionals:
        most = max(int(self.readable(position).sum()) for position in positions)
        limit = min(MAX_PARENTS, _ALL_PARENTS // len(positions), max(8, self.layout.rows // 3))
        margins = [self.layout.fields[position].margin for position in positions]
        return Conditionals(margins, max(1, min(most, limit)))
