"""The amortized guide of an image column."""

import math

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv.images.program import ImageBatch, ImageProgram, ImageSpec

# The most that augmenting stretches or shears a picture, and moves it, in half-widths.
_WARP, _SHIFT = 0.25, 0.1
# The most that it adds to a standardised pixel, so that no picture is known by its own grain.
_GRAIN = 0.5


class ImageGuide(ImageProgram):
    """q(code | picture), a diagonal Gaussian from a convolutional network.

    It reads nothing but the picture, so a code is a function of the image column alone. To use a
    subclass, name it as ``image_guide`` in a subclass of :class:`Guide`.

    Attributes
    ----------
    resolution
        A picture's longer sides are averaged down to this many pixels.
    steps
        The most minibatches that each fold trains on.
    """

    resolution = 32
    steps = 1300

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        places = math.ceil(spec.height / 8) * math.ceil(spec.width / 8)
        # Nothing is pooled over places, since where a thing is may matter.
        self.encoder = nn.Sequential(
            nn.Conv2d(spec.channels, 16, 5, stride=2, padding=2),
            nn.ReLU(inplace=True),
            *_halving(16, 32),
            *_halving(32, 32),
            nn.Flatten(),
            nn.Linear(32 * places, 64),
            nn.BatchNorm1d(64),
            nn.ReLU(inplace=True),
            nn.Dropout(0.1),
            nn.Linear(64, 2 * spec.code_dim),
        )

    def forward(self, batch: ImageBatch) -> None:
        """Draw each row's code."""
        with self.rows(batch), self.repeated():
            pyro.sample(self.spec.site, self.code_dist(batch.pictures))

    def code_dist(self, pictures: Tensor) -> dist.TorchDistribution:
        """q(code | picture). Its ``mean`` and ``stddev`` give the column's features and draws."""
        # Convolutions on a CPU are faster in this layout.
        pictures = torch.empty_like(pictures, memory_format=torch.channels_last).copy_(pictures)
        loc, scale = self.encoder(pictures).chunk(2, dim=-1)
        return dist.Normal(loc, nn.functional.softplus(scale - 1.5) + 1e-3).to_event(1)

    def augment(self, pictures: Tensor, strength: float) -> Tensor:
        """Training pictures, a little warped and noisy. They are never flipped or recoloured.

        ``strength`` is up to 1, and grows with the number of times that training sees each.
        """
        reach = strength * torch.tensor([_WARP, _WARP, _SHIFT], device=pictures.device)
        noise = pictures.new_empty(len(pictures), 2, 3).uniform_(-1, 1)
        maps = torch.eye(2, 3, device=pictures.device) + reach * noise
        grid = nn.functional.affine_grid(maps, list(pictures.shape), align_corners=False)
        moved = nn.functional.grid_sample(pictures, grid, "bilinear", "border", align_corners=False)
        return moved.add_(torch.empty_like(moved).uniform_(-_GRAIN, _GRAIN), alpha=strength)


def _halving(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
