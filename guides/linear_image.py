"""A guide that reads a picture through one linear layer, to compare with the convolutional one."""

from torch import nn

from pyro_cocoiv import Guide, ImageGuide, ImageSpec


class LinearImageGuide(ImageGuide):
    """q(code | picture), whose mean is a weighted sum of the pixels."""

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        pixels = spec.channels * spec.height * spec.width
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(pixels, 2 * spec.code_dim))


class PixelGuide(Guide):
    """The stock guide, with that one for each column in ``images=``."""

    image_guide = LinearImageGuide
