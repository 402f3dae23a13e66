"""Read a column whose cells are pictures, or the paths of image files."""

import hashlib
import math
import os
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.limits import MAX_COLUMN_PIXELS, MAX_PICTURE_PIXELS, MAX_PICTURES
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices

Size = tuple[int, int]

_MAX_CHANNELS = 4
# Few enough that a float holds them exactly.
_FINGERPRINT_BYTES = 6


@dataclass(frozen=True)
class Pictures:
    """A column's pictures.

    Attributes
    ----------
    pixels
        (rows, channels, height, width) in single precision, in the cells' own units.
    fingerprints
        A hash (rows,) of each picture, by which a later table's are recognised.
    size
        Their height and width before they were shrunk.
    """

    pixels: np.ndarray
    fingerprints: Array
    size: Size

    def __getitem__(self, rows: Indices) -> "Pictures":
        return Pictures(self.pixels[rows], self.fingerprints[rows], self.size)


class _CellError(Exception):
    """What is wrong with one cell, as the end of a sentence."""


def read_pictures(cells: pd.Series, resolution: int, size: Size | None = None) -> Pictures:
    """Read every cell, and shrink it to at most ``resolution`` pixels a side.

    ``size`` is the height and width that they must have. The default is the first one's.

    Raises
    ------
    InputError
        If the column is past the limits, or a cell is empty, unreadable or of another size.
    """
    _refuse_over(cells.name, len(cells), MAX_PICTURES, "pictures")
    if not len(cells):
        raise InputError("The table has no rows.")
    source = "the first is" if size is None else "those in the fit were"
    shrunk, fingerprints, channels = list[np.ndarray](), [], 1
    for row, cell in enumerate(cells):
        try:
            picture = _picture(cell)
            height, width = picture.shape[1:]
            size = size or (height, width)
            if (height, width) != size:
                raise _CellError(
                    f"is {height} by {width} pixels, but {source} {size[0]} by {size[1]}"
                )
            if 1 not in (channels, len(picture)) and channels != len(picture):
                raise _CellError(f"has {len(picture)} channels, but earlier ones have {channels}")
        except _CellError as fault:
            raise InputError(f"{place(cells, row)} {fault}.") from fault.__cause__
        _refuse_over(cells.name, len(cells) * height * width, MAX_COLUMN_PIXELS, "pixels")
        channels = max(channels, len(picture))
        digest = hashlib.sha256(picture.data).digest()
        fingerprints.append(int.from_bytes(digest[:_FINGERPRINT_BYTES]))
        shrunk.append(_shrunk(picture, resolution))
    assert size is not None
    pixels = np.stack([np.broadcast_to(one, (channels, *one.shape[1:])) for one in shrunk])
    return Pictures(pixels, np.array(fingerprints, float), size)


def place(cells: pd.Series, row: int) -> str:
    """The start of a sentence about one cell."""
    (label,) = cells.index[row : row + 1].tolist()
    return f"The image {cells.name!r} in data row {row + 1} (index {label!r})"


def holds_arrays(values: pd.Series) -> bool:
    """Whether a column's first value is an array, a tensor or a picture."""
    if not types.is_object_dtype(values):
        return False
    cell = next((cell for cell in values if not _is_empty(cell)), None)
    nested = isinstance(cell, list) and any(isinstance(part, list) for part in cell[:1])
    return nested or getattr(cell, "ndim", 0) > 0 or hasattr(cell, "getbands")


def _is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else types.is_scalar(cell) and pd.isna(cell)


def _picture(cell: Any) -> np.ndarray:
    """One cell as (channels, height, width). A grey one has one channel, however it is stored."""
    if _is_empty(cell):
        raise _CellError("is missing. Drop that row, or give it a picture")
    if isinstance(cell, str | os.PathLike):
        picture = _from_file(os.fspath(cell))
    else:
        picture = _decoded(cell) if hasattr(cell, "getbands") else _from_array(cell)
    if len(picture) == 3 and (picture[1:] == picture[0]).all():
        picture = picture[:1]
    with np.errstate(over="ignore"):
        picture = np.ascontiguousarray(picture, "<f4")
    if not np.isfinite(picture).all():
        raise _CellError("has a missing or infinite pixel")
    return picture


def _from_array(cell: Any) -> np.ndarray:
    if hasattr(cell, "detach"):
        _require_small(math.prod(sorted(cell.shape)[-2:]))
        # NumPy lacks some of torch's types.
        cell = cell.detach().cpu().float().numpy()
    try:
        # Arrow gives a nested list as an array of arrays.
        array = np.asarray(cell.tolist() if getattr(cell, "dtype", None) == "O" else cell)
    except ValueError as error:
        raise _CellError("has lines of unequal length") from error
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise _CellError(f"is {cell!r:.40}, which is neither an array of numbers nor a path")
    picture = array[None] if array.ndim == 2 else array
    if array.ndim == 3 and array.shape[-1] <= _MAX_CHANNELS:
        picture = array.transpose(2, 0, 1)
    if picture.ndim != 3 or len(picture) > _MAX_CHANNELS or not picture.size:
        raise _CellError(
            f"has the shape {array.shape}. It must be (height, width), with up to "
            f"{_MAX_CHANNELS} channels before or after them"
        )
    _require_small(picture[0].size)
    return picture


def _from_file(path: str) -> np.ndarray:
    from PIL import Image

    if not os.path.isfile(path):
        raise _CellError(f"is {path!r}, and there is no such file")
    try:
        # Opening reads the header alone, and the limit here is lower than Pillow's.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return _decoded(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise _CellError(f"is {path!r}, which cannot be read as an image ({error})") from error


def _decoded(image: Any) -> np.ndarray:
    """A Pillow image, upright and on a white ground where it is transparent."""
    _require_small(math.prod(image.size))
    from PIL import Image, ImageOps
    from torchvision.transforms.functional import pil_to_tensor

    image = ImageOps.exif_transpose(image)
    if image.getbands() in (("I",), ("F",)):
        return pil_to_tensor(image.convert("F")).numpy()
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return pil_to_tensor(image.convert("RGB")).numpy()


def _shrunk(picture: np.ndarray, resolution: int) -> np.ndarray:
    if max(picture.shape[1:]) <= resolution:
        return picture
    down, across = (_averaging(side, min(side, resolution)) for side in picture.shape[1:])
    return down @ picture @ across.T


@lru_cache(maxsize=4)
def _averaging(old: int, new: int) -> np.ndarray:
    """The share (new, old) that each pixel of a line has in each pixel of a shorter one."""
    edges = np.linspace(0, old, new + 1)[:, None]
    overlaps = np.diff((edges - np.arange(old)).clip(0, 1), axis=0)
    return (overlaps * new / old).astype(np.float32)


def _require_small(pixels: int) -> None:
    if pixels > MAX_PICTURE_PIXELS:
        raise _CellError(f"has {pixels:,} pixels, and the limit is {MAX_PICTURE_PIXELS:,}")


def _refuse_over(name: Hashable, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"Column {name!r} has {count:,} {what}, and the limit is {limit:,}.")
