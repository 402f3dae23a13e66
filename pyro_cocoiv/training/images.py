"""Cross-fit the model and the guide of an image column."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import nn

from pyro_cocoiv.data.image_columns import ImageTask
from pyro_cocoiv.errors import TrainingError
from pyro_cocoiv.images.guide import ImageGuide
from pyro_cocoiv.images.model import ImageModel
from pyro_cocoiv.images.program import ImageBatch, ImageSpec
from pyro_cocoiv.regression.linalg import Array, Indices, standardized
from pyro_cocoiv.training.crossfit import as_tensor
from pyro_cocoiv.training.ensemble import Ensemble
from pyro_cocoiv.training.image_alignment import FoldView, align
from pyro_cocoiv.training.image_coder import ImageNetworks, PixelScale, code_moments
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.optimizers import EnsembleOptimizer, FusedAdam

_BATCH = 96
_MAX_PASSES = 60
_LEARNING_RATE = 0.015
_WARM_UP = 0.1
_WEIGHT_DECAY = 1.0
# In standard deviations. One outlying row would otherwise steer every minibatch that holds it.
_VALUE_LIMIT = 8.0
# The heads are small, and would learn the rows by heart from more features than these.
_MAX_INSTRUMENTS, _MAX_CONTROLS = 4, 16


@dataclass(frozen=True)
class ImageLearner:
    """Trains a model and a guide for each fold, on the rows of the other folds."""

    model: type[ImageModel]
    guide: type[ImageGuide]
    folds: int
    seed: int
    device: torch.device

    @property
    def resolution(self) -> int:
        """The most pixels a side that the guide reads."""
        return self.guide.resolution

    def __call__(self, task: ImageTask) -> ImageNetworks:
        """The column's networks. Raises ``TrainingError`` if the loss stops being finite."""
        task, pixels = _narrowed(task), task.pictures.pixels
        scale, (rows, channels, height, width) = PixelScale.of(pixels), pixels.shape
        x, z, w = (block.shape[1] for block in (task.treatments, task.instruments, task.controls))
        spec = ImageSpec(channels, height, width, task.is_instrument, x, z, w)
        pictures, models, guides, views = scale.standardized(pixels, self.device), [], [], []
        whole = _batch(task, pictures, np.arange(rows))
        with isolated(self.seed, self.device), torch.enable_grad():
            for number in range(self.folds):
                model, guide = self.model(spec).to(self.device), self.guide(spec).to(self.device)
                seen = np.flatnonzero(task.fold != number)
                if not _train(model, guide, _batch(task, pictures[seen], seen)):
                    raise TrainingError(f"The loss for the image {task.name!r} is not finite.")
                models.append(model.eval())
                guides.append(guide.eval())
                views.append(_view(model, code_moments(guide, pixels, scale, self.device), whole))
        # An instrument may have to identify every treatment that the other instruments do not.
        alignment = align(views, task.fold, task.design, max(1, task.is_instrument * (x - z)))
        return ImageNetworks(models, guides, task.pictures.size, scale, alignment, self.seed)


def _narrowed(task: ImageTask) -> ImageTask:
    """The task with many instruments as their index, and with only the strongest controls."""
    x, z, w = map(standardized, (task.treatments, task.instruments, task.controls))
    if z.shape[1] > max(_MAX_INSTRUMENTS, x.shape[1]):
        z = standardized(z @ np.linalg.lstsq(z, x, rcond=None)[0])
    targets = x if task.is_instrument else np.hstack([x, standardized(task.outcome), z])
    strongest = np.argsort(-np.abs(w.T @ targets).max(axis=1))[:_MAX_CONTROLS]
    return replace(task, instruments=z, controls=w[:, np.sort(strongest)])


def _batch(task: ImageTask, pictures: torch.Tensor, rows: Indices) -> ImageBatch:
    """Some rows, whose targets are net of the fixed effects that those rows alone give."""
    design = task.design.subset(rows)

    def net(values: Array) -> Array:
        if design.absorbed is None or not values.size:
            return values[rows]
        return design.demeaned(values[rows]) / task.design.demeaned(values).std(0).clip(min=1e-6)

    targets = (net(standardized(own)) for own in (task.treatments, task.outcome, task.instruments))
    x, y, z, w = (
        as_tensor(values.clip(-_VALUE_LIMIT, _VALUE_LIMIT), pictures.device)
        for values in (*targets, task.controls[rows])
    )
    return ImageBatch(pictures, x, y, z, w, as_tensor(design.root**2, pictures.device))


def _train(model: ImageModel, guide: ImageGuide, rows: ImageBatch) -> bool:
    """Run SVI on rows drawn in proportion to their weights. False if the loss overflows."""
    both, count = Ensemble([nn.ModuleList([model, guide])]), len(rows.weights)
    steps = min(guide.steps, math.ceil(_MAX_PASSES * count / _BATCH))
    # Augmenting and decay guard against learning the pictures by heart, which takes many passes.
    strength = min(1.0, steps * _BATCH / count / _MAX_PASSES)
    adam = FusedAdam(True, [both.weights], strength**2 * _WEIGHT_DECAY, graphed=False)
    optimizer = EnsembleOptimizer(adam, [both.weights], max_norm=None)
    minibatches = torch.multinomial(rows.weights, steps * _BATCH, replacement=True).view(steps, -1)

    def guide_with_weights(batch: ImageBatch) -> None:
        pyro.param("weights", both.weights)
        guide(batch)

    with pyro.get_param_store().scope():
        svi = SVI(model, guide_with_weights, optimizer, Trace_ELBO())
        for step, chosen in enumerate(minibatches):
            done = (step + 0.5) / steps
            rate = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            optimizer.set_learning_rate(_LEARNING_RATE * rate)
            both.reset_gradient()
            pictures, *rest = (field[chosen] for field in rows)
            if not math.isfinite(svi.step(ImageBatch(guide.augment(pictures, strength), *rest))):
                return False
    both.release()
    return True


@torch.no_grad()
def _view(model: ImageModel, moments: Array, rows: ImageBatch) -> FoldView:
    """One fold's view of the rows. A step each way in the code gives any head's slopes."""
    means, scales = moments
    code = as_tensor(means, rows.weights.device)
    steps = torch.eye(code.shape[1], device=code.device)[:, None]
    predictions = model.predictions(code + torch.cat([steps, -steps]), rows)
    predicted = torch.cat([own.mean for own in predictions.values()], dim=-1)
    targets = torch.cat([getattr(rows, name) for name in predictions], dim=-1)
    above, below = predicted.chunk(2)
    slopes, residuals = (above - below).permute(1, 2, 0) / 2, targets - predicted.mean(0)
    return FoldView(means, scales, slopes.double().cpu().numpy(), residuals.double().cpu().numpy())
