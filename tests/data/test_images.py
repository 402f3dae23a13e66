"""Reading a column of pictures."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from pyro_cocoiv import InputError
from pyro_cocoiv.data.image_columns import image_folds
from pyro_cocoiv.data.images import read_pictures
from pyro_cocoiv.regression.design import SamplingDesign

COLOUR = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)


def read(*cells, resolution=32):
    column = np.empty(len(cells), object)
    for row, cell in enumerate(cells):
        column[row] = cell
    return read_pictures(pd.Series(column, 10 + np.arange(len(cells)), name="photo"), resolution)


def test_every_form_of_a_picture_reads_alike(tmp_path):
    Image.fromarray(COLOUR).save(path := tmp_path / "a.png")
    tensor = torch.tensor(COLOUR).permute(2, 0, 1).bfloat16().requires_grad_()
    forms = COLOUR, COLOUR.astype(float), COLOUR.tolist(), tensor, path, str(path)
    pictures = read(*forms, Image.fromarray(COLOUR))
    assert (pictures.pixels == COLOUR.transpose(2, 0, 1)).all()
    assert len(set(pictures.fingerprints)) == 1
    assert read(COLOUR[::-1]).fingerprints[0] != pictures.fingerprints[0]


def test_grey_files_keep_their_depth_and_mix_with_colour(tmp_path):
    deep = COLOUR[..., 0].astype(np.uint16) * 200
    Image.fromarray(deep).save(tmp_path / "deep.png")
    Image.fromarray(COLOUR[..., 0]).save(tmp_path / "grey.png")
    assert read(tmp_path / "deep.png").pixels.tolist() == [[deep.tolist()]]
    assert read(tmp_path / "grey.png").pixels.shape == (1, 1, 6, 10)
    assert (read(tmp_path / "grey.png", COLOUR).pixels[0] == COLOUR[..., 0]).all()


def test_a_shape_that_is_only_in_the_transparency_is_seen(tmp_path):
    black = np.zeros((6, 10, 4), np.uint8)
    black[:3, :, 3] = 255
    Image.fromarray(black).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png").pixels[0, 0, :, 0].tolist() == [0] * 3 + [255] * 3


def test_large_pictures_are_averaged_down():
    picture = np.random.default_rng(1).random((8, 12))
    pictures = read(picture, resolution=4)
    assert pictures.size == (8, 12)
    assert np.allclose(pictures.pixels[0, 0], picture.reshape(4, 2, 4, 3).mean((1, 3)))


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        (None, "is missing"),
        (np.nan, "is missing"),
        (" ", "is missing"),
        ("nowhere.png", "no such file"),
        (__file__, "cannot be read as an image"),
        (COLOUR[:5], "5 by 10 pixels, but the first is 6 by 10"),
        (COLOUR[..., :2], "2 channels"),
        (np.zeros(60), r"the shape \(60,\)"),
        (np.full((6, 10), np.nan), "missing or infinite pixel"),
        ([[1, 2], [3]], "unequal length"),
        (3.0, "neither an array"),
        (np.broadcast_to(0, (6000, 6000)), "the limit is 25,000,000"),
    ],
    ids=range(12),
)
def test_a_bad_cell_is_named_by_its_row(cell, fault):
    with pytest.raises(InputError, match=rf"'photo' in data row 2 \(index 11\) .*{fault}"):
        read(COLOUR, cell, COLOUR)


def test_a_column_past_the_limits_is_refused_before_it_is_read():
    with pytest.raises(InputError, match="100,001 pictures"):
        read(*["nowhere.png"] * 100_001)
    with pytest.raises(InputError, match="pixels, and the limit is 10,000,000,000"):
        read(np.zeros((1000, 1000), np.uint8), *["nowhere.png"] * 20_000)


def test_clusters_and_the_copies_of_a_row_share_a_fold():
    groups = np.repeat(np.arange(40), 3)
    for numbers, clusters in ((groups, None), (np.arange(120), groups)):
        fold = image_folds(numbers, SamplingDesign(120, clusters), 3, seed=0).reshape(40, 3)
        assert (fold == fold[:, :1]).all()
        assert set(fold.flat) == {0, 1, 2}
