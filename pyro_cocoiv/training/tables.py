"""Train the model of whole tables."""

from collections.abc import Callable

import numpy as np
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import Tensor

from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.simulation.program import TableModel
from pyro_cocoiv.simulation.rows import Fitted, Minibatch, Sheet, chunks
from pyro_cocoiv.training.optimizers import EnsembleOptimizer, FusedAdam

_STARTING_ROWS = 20_000
# The cells of all the columns in one minibatch, which bounds a step's time.
_CELLS_AT_ONCE = 1_000_000


def train_table_model(
    model: TableModel, values: Array, fitted: Callable[[Indices], Fitted], settings: Settings
) -> None:
    """Find the mode of the weights' posterior by SVI, given ``values`` (rows, fields).

    ``fitted(rows)`` is the rest of the fit as it serves those rows. Call it inside ``isolated``.
    """
    layout, rows, device = model.layout, len(values), model.slopes.device
    features = _features(model, values, fitted)
    cells = np.column_stack(
        [f.margin.cells(v) for f, v in zip(layout.fields, values.T, strict=True)]
    )
    some = torch.randperm(rows, device="cpu")[:_STARTING_ROWS]
    model.initialize(features[some.to(device)].cpu().numpy(), cells[some.numpy()])
    by_site = {name: torch.as_tensor(cells[:, own]).to(device) for name, own in model.sites.items()}

    weights: list[Tensor] = [value for value in model.parameters() if value.requires_grad]
    optimizer = EnsembleOptimizer(FusedAdam(False, weights, 0.0, False), weights, None)
    svi = SVI(model, lambda rows: None, optimizer, Trace_ELBO())
    steps = _steps(model, settings)
    width = sum(len(own) * (1 + int(cells[:, own].max())) for own in model.sites.values())
    size = min(rows, max(32, min(max(256, rows // 25), 2048, _CELLS_AT_ONCE // width)))
    batches: list[Tensor] = []
    for step in range(steps):
        batches = batches or list(torch.randperm(rows, device=device).tensor_split(rows // size))
        chosen = batches.pop()
        batch = Minibatch(
            features[chosen].T.contiguous(), {k: v[chosen] for k, v in by_site.items()}, rows
        )
        optimizer.set_learning_rate(
            model.learning_rate * min((step + 1) / 20, (1 - step / steps) ** 2)
        )
        for value in weights:
            # A subclass may leave some weights unused.
            value.grad = torch.zeros_like(value)
        svi.step(batch)


@torch.no_grad()
def _features(model: TableModel, values: Array, fitted: Callable[[Indices], Fitted]) -> Tensor:
    """The features (rows, features) of the user's rows. It fits the indices on the way."""
    sheets, layout = [], model.layout
    for part in chunks(model, len(values)):
        sheets.append(sheet := Sheet(model, len(part), fitted(part)))
        for position, column in enumerate(values[part].T):
            sheet.fill(position, column)
        sheet.add_predictions()
        sheet.add_response()
    weights = values[:, layout.place[layout.weights]] if layout.weights in layout.place else None
    model.fit_indices(torch.cat([sheet.features for sheet in sheets], 1).T.cpu().numpy(), weights)
    for sheet in sheets:
        sheet.add_indices()
    return torch.cat([sheet.features.T for sheet in sheets])


def _steps(model: TableModel, settings: Settings) -> int:
    """The model's steps, or far fewer if the networks had fewer than by default."""
    usual = Settings()
    share = settings.epochs / usual.epochs
    share *= 1 if settings.epoch_steps is None else settings.epoch_steps / (usual.epoch_steps or 1)
    return max(1, round(model.steps * min(1.0, share) ** 2))
