"""The columns that go to an IV estimator, for the study's rows and for new ones."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pyro_cocoiv.data.matching import match_rows
from pyro_cocoiv.design import Design
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.linalg import Array, standardized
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
        return Problem(study.y, study.x, instruments, controls, study.sample)

    def table(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The instruments with the controls partialled out. Study rows get out-of-fold values."""
        study, using = self.design.study, "terms" if self.weak else "both"
        d = study.schema.encode(frame)
        source = match_rows(d, frame.index, study.d, study.index)
        learned, pooled, new = self.learned[source], self._pooled[source], d[source < 0]
        if len(new):
            folds = range(len(self.networks.pairs))
            each = [predictions(self.networks, fold, new, study.d) for fold in folds]
            learned[source < 0] = np.mean(each, axis=0)
            pooled[source < 0] = self.design.instrument_terms(new) @ self._pooling
        instruments, controls = self._columns(using, learned, pooled, self.design.control_terms(d))

        fitted, given = self._columns(using, self.learned, self._pooled, self._controls)
        sample = study.sample
        slopes = np.linalg.lstsq(sample.within(standardized(given)), sample.within(fitted), 1e-5)[0]
        slopes /= np.where(np.ptp(given, axis=0) > 0, given.std(axis=0), np.inf)[:, None]
        values = instruments - controls @ slopes - sample.mean(fitted - given @ slopes)
        if study.grouping.absorb:
            # The fixed effects are those of this frame, which may have groups of its own.
            values = replace(study.grouping, cluster=None).sample(frame).demeaned(values)
        names = [f"terms_{number + 1}" for number in range(pooled.shape[1])]
        names = names if self.weak else ["z_prediction", "z_contrast", *names]
        return pd.DataFrame(values, index=frame.index, columns=names)

    @staticmethod
    def _columns(using: str, learned: Array, pooled: Array, controls: Array) -> tuple[Array, Array]:
        if using == "terms":
            return pooled, controls
        instruments = learned[:, :2] if using == "z" else np.hstack([learned[:, :2], pooled])
        return instruments, np.hstack([controls, learned[:, 2:]])
