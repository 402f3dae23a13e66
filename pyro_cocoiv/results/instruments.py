"""The columns that go to an IV estimator, for the study's rows and for new ones."""

from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pyro_cocoiv.design import Design
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.linalg import Array, Indices, standardized
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.sampling import predictions

Using = Literal["both", "z", "terms"]

# Montiel Olea and Pflueger's 5% critical value for a bias of 10% of the worst case.
WEAK_F = 23.1


class Instruments:
    """Instruments learned through Z, the instrument columns' fixed terms, and their controls.

    ``learned`` holds the study's out-of-fold :func:`predictions`.
    """

    def __init__(self, design: Design, networks: Networks, learned: Array) -> None:
        self.design, self.networks, self.learned = design, networks, learned
        self._pooled, self._pooling = design.pooled(networks.seed)
        self._controls = design.control_terms(design.study.d)

    @cached_property
    def strength(self) -> float:
        """The effective F of the fixed terms."""
        return Moments(self.problem("terms")).first_stage_f

    @property
    def weak(self) -> bool:
        """Whether the fixed terms are weak.

        The networks are then left out. With so little signal, what they seem to add may be a
        function of the controls, and a weak-instrument test needs instruments fixed in advance.
        """
        return self.strength < WEAK_F

    def problem(self, using: Using) -> Problem:
        """The estimation problem with these instruments."""
        study = self.design.study
        instruments, controls = self._columns(using, self.learned, self._pooled, self._controls)
        return Problem(study.y, study.x, instruments, controls, study.clusters)

    def table(self, d: Array, index: pd.Index) -> pd.DataFrame:
        """The instruments with the controls partialled out. Study rows get out-of-fold values."""
        study, using = self.design.study, "terms" if self.weak else "both"
        source = match_rows(d, index, study.d, study.index)
        learned, pooled, new = self.learned[source], self._pooled[source], d[source < 0]
        if len(new):
            folds = range(len(self.networks.pairs))
            each = [predictions(self.networks, fold, new, study.d) for fold in folds]
            learned[source < 0] = np.mean(each, axis=0)
            pooled[source < 0] = self.design.instrument_terms(new) @ self._pooling
        instruments, controls = self._columns(using, learned, pooled, self.design.control_terms(d))

        fitted, given = self._columns(using, self.learned, self._pooled, self._controls)
        slopes = np.linalg.lstsq(standardized(given), fitted - fitted.mean(axis=0), rcond=1e-5)[0]
        scaled = (controls - given.mean(axis=0)) / given.std(axis=0).clip(min=1e-12)
        names = [f"terms_{number + 1}" for number in range(pooled.shape[1])]
        names = names if self.weak else ["z_prediction", "z_contrast", *names]
        values = instruments - fitted.mean(axis=0) - scaled @ slopes
        return pd.DataFrame(values, index=index, columns=names)

    @staticmethod
    def _columns(using: str, learned: Array, pooled: Array, controls: Array) -> tuple[Array, Array]:
        if using == "terms":
            return pooled, controls
        instruments = learned[:, :2] if using == "z" else np.hstack([learned[:, :2], pooled])
        return instruments, np.hstack([controls, learned[:, 2:]])


def match_rows(d: Array, index: pd.Index, known_d: Array, known_index: pd.Index) -> Indices:
    """For each row, the position of the same row among the known ones, or −1.

    Rows match by their covariates. Labels, and then order, choose among identical rows.
    """
    tables = []
    for values, labels in ((d, index), (known_d, known_index)):
        content = pd.util.hash_pandas_object(pd.DataFrame(values.round(9) + 0.0), index=False)
        label = pd.util.hash_pandas_object(labels.to_flat_index().astype(str), index=False)
        tables.append(pd.DataFrame({"content": content.to_numpy(), "label": label.to_numpy()}))
    source = np.full(len(d), -1)
    for keys in (["content", "label"], ["content"]):
        wanted, known = (
            table[keys].assign(turn=table.groupby(keys).cumcount()) for table in tables
        )
        found = pd.MultiIndex.from_frame(known).get_indexer(pd.MultiIndex.from_frame(wanted))
        source = np.where(source < 0, found, source)
    return source
