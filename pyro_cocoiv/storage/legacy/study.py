"""A saved fit's columns and rows. No array is read before its shape is checked."""

from collections.abc import Collection, Hashable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.storage.legacy.regression import Design
from pyro_cocoiv.support.archive import Stored

Content = dict[str, Any]


def read_small(stored: Stored | np.ndarray, *shape: int | range) -> np.ndarray:
    """Read coefficients. Raises ValueError if they are too many, or not of a given ``shape``."""
    if isinstance(stored, np.ndarray):
        return stored
    if prod(stored.shape) > 2_000_000:
        raise ValueError(f"an array of coefficients has the shape {stored.shape}")
    return stored.require(*shape or stored.shape).read()


def require_size(content: Content) -> None:
    """Raise InputError if the manifest counts more than any of these releases could fit."""
    rows, width = content["findings"]["rows"], feature_count(content)
    for count, limit, what in (
        (rows, 5_000_000, "rows"),
        (width, 5_000, "covariate features"),
        (rows * max(width, 1), 200_000_000, "rows times covariate features"),
    ):
        if count > limit:
            raise InputError(f"The table has {count:,} {what}, and the limit is {limit:,}.")


def feature_count(content: Content) -> int:
    """How many features encode the covariates."""
    return sum(_widths(content))


def feature_mask(content: Content, positions: Collection[int]) -> NDArray[np.bool_]:
    """Which features (features,) encode the covariates at these positions."""
    widths = _widths(content)
    return np.repeat([position in positions for position in range(len(widths))], widths)


def _widths(content: Content) -> list[int]:
    return [
        (len(column["levels"]) if column["kind"] == "categorical" else 1) + column["has_gaps"]
        for column in content["question"]["columns"]["covariates"]
    ]


class Study:
    """The rows of a fit in the keys of format 3, once :func:`require_size` has passed it.

    Attributes
    ----------
    d, x, y
        The encoded covariates (rows, features), treatment (rows,) and outcome (rows,).
    unit
        What a slope of one between ``x`` and ``y`` is in the user's units.
    """

    def __init__(self, content: Content) -> None:
        self.question, saved, rows = (
            content["question"],
            content["rows"],
            content["findings"]["rows"],
        )
        columns, design = self.question["columns"], saved["design"]
        self.treatment, self.outcome = columns["treatment"], columns["outcome"]
        self.unit = self.outcome["scale"] / self.treatment["scale"]
        self.column_names = [column["name"] for column in columns["covariates"]]
        self.d = saved["covariates"].require(rows, feature_count(content)).read()
        self.x, self.y, self.fold = (
            saved[key].require(rows).read() for key in ("treatment", "outcome", "fold")
        )
        self.learned_instruments, self.learned_controls = (
            saved["learned"][key]["values"] for key in ("instruments", "controls")
        )
        effects = len(self.question["design"]["absorb"])
        self.design = Design(
            rows,
            design["clusters"] and design["clusters"].require(rows).read(),
            design["weights"] and design["weights"].require(rows).read(),
            design["absorbed"] and design["absorbed"].require(rows, effects).read(),
        )

    def names(self, positions: Collection[int]) -> list[Hashable]:
        """The names of the covariates at these positions, in the user's order."""
        chosen = {self.column_names[position] for position in positions}
        return [name for name in self.question["covariates"] if name in chosen]
