"""The generative story of an image column."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_cocoiv.images.heads import CodeHead
from pyro_cocoiv.images.program import ImageBatch, ImageProgram, ImageSpec

# A picture weighs as much as this many pixels, whatever its size.
_PICTURE_WEIGHT = 100.0
_PREDICTION_WEIGHT = 100.0
# A control often says nothing of the treatments or instruments, and the guide then learns their
# noise by heart. At this share of the outcome's weight it still finds what is there.
_SIDE_WEIGHT = 0.25
# The decoder costs as much as the guide, so it sees only this many rows of a minibatch.
_DECODED_ROWS = 24


class ImageModel(ImageProgram):
    """One image column as a Pyro model. Override one ``*_dist`` method to change one site.

    For each row, with treatments x, outcome y, declared instruments z and other columns w::

        code    ~ Normal(0, I)          named z for a declared instrument, and otherwise c
        picture ~ p(picture | code)

    and the factors::

        treatments     log E p(x | code, z, w)
        instruments    log E p(z | code, w)           not for a declared instrument
        outcome        log E p(y | code, x, v, w)     nor this; v is x less its prediction

    E is over the guide's draws, and lies inside the logarithm. So the guide's scale learns how
    wrong each picture's code may be, where the usual bound would only shrink it. To use a
    subclass, name it as ``image_model`` in a subclass of :class:`Model`.
    """

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        x, z, w, code = spec.treatments, spec.instruments, spec.controls, spec.code_dim
        coarse = 8, math.ceil(spec.height / 4), math.ceil(spec.width / 4)
        self.decoder = nn.Sequential(
            nn.Linear(code, 32),
            nn.ReLU(),
            nn.Linear(32, math.prod(coarse)),
            nn.ReLU(),
            nn.Unflatten(-1, coarse),
            nn.Conv2d(8, 16 * spec.channels, 3, padding=1),
            nn.PixelShuffle(4),
        )
        self.treatments_head = CodeHead(z + w, x, code)
        if not spec.is_instrument:
            self.outcome_head = CodeHead(2 * x + w, 1, code)
            if z:
                self.instruments_head = CodeHead(w, z, code)

    def forward(self, batch: ImageBatch) -> None:
        """Run the story on a minibatch, whose rows are in random order."""
        with self.rows(batch):
            with self.repeated():
                code = pyro.sample(self.spec.site, self.code_dist(batch.pictures))
            for name, prediction in self.predictions(code, batch).items():
                log_factors = prediction.log_prob(getattr(batch, name)).sum(-1)
                share = 1.0 if self.spec.is_instrument or name == "outcome" else _SIDE_WEIGHT
                log_factor = log_factors.logsumexp(0) - math.log(len(code))
                pyro.factor(name, share * _PREDICTION_WEIGHT * log_factor)
        pictures = batch.pictures[:_DECODED_ROWS]
        weight = _PICTURE_WEIGHT * len(batch.pictures) / pictures.numel()
        with pyro.plate("decoded", len(pictures), dim=-1), poutine.scale(scale=weight):
            pyro.sample("picture", self.picture_dist(code[0, :_DECODED_ROWS]), obs=pictures)

    def code_dist(self, pictures: Tensor) -> dist.TorchDistribution:
        """p(code). The pictures give only the device."""
        return dist.Normal(pictures.new_zeros(self.spec.code_dim), 1.0).to_event(1)

    def picture_dist(self, code: Tensor) -> dist.TorchDistribution:
        """p(picture | code), of standardised pixels."""
        loc = self.decoder(code)[..., : self.spec.height, : self.spec.width]
        return dist.Normal(loc, torch.ones((), device=loc.device)).to_event(3)

    def treatments_dist(self, code: Tensor, batch: ImageBatch) -> dist.Normal:
        """p(x | code, z, w)."""
        return self.treatments_head(code, batch.instruments, batch.controls)

    def instruments_dist(self, code: Tensor, batch: ImageBatch) -> dist.Normal:
        """p(z | code, w), by which a picture that confounds an instrument is controlled for."""
        return self.instruments_head(code, batch.controls)

    def outcome_dist(self, code: Tensor, residual: Tensor, batch: ImageBatch) -> dist.Normal:
        """p(y | code, x, v, w). The ``residual`` v takes up noise that would hide the picture."""
        return self.outcome_head(code, batch.treatments, residual, batch.controls)

    def predictions(self, code: Tensor, batch: ImageBatch) -> dict[str, dist.Normal]:
        """What the draws ``code`` (draws, rows, code) predict, by the batch's field."""
        predictions = {"treatments": (first_stage := self.treatments_dist(code, batch))}
        if not self.spec.is_instrument:
            residual = batch.treatments - first_stage.mean.detach().mean(0)
            predictions["outcome"] = self.outcome_dist(code, residual, batch)
            if self.spec.instruments:
                predictions["instruments"] = self.instruments_dist(code, batch)
        return predictions
