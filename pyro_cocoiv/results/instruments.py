"""The columns that go to an IV estimator, for the study's rows and for new ones."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pyro_cocoiv.data.matching import match_rows
from pyro_cocoiv.design import Design, pooled
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.linalg import Array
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
        terms = design.problem()
        self._pooled, self._pooling = pooled(terms, networks.seed)
        self._terms, self._controls = terms.instruments, np.hstack([terms.controls, learned[:, 2:]])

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
        instruments = _chosen(using, self.learned, self._pooled)
        controls = self._controls[:, :-1] if using == "terms" else self._controls
        return Problem(study.y, study.x, instruments, controls, study.sample)

    def term_by_term(self) -> Problem:
        """The problem with every fixed term as an instrument of its own."""
        return replace(self.problem("terms"), instruments=self._terms)

    def table(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The instruments with the controls partialled out. Study rows get out-of-fold values."""
        study = self.design.study
        using: Using = "terms" if self.weak else "both"
        d = study.schema.encode(frame)
        source = match_rows(d, frame.index, study.d, study.index)
        learned, terms, new = self.learned[source], self._pooled[source], d[source < 0]
        if len(new):
            folds = range(len(self.networks.pairs))
            each = [predictions(self.networks, fold, new, study.d) for fold in folds]
            learned[source < 0] = np.mean(each, axis=0)
            terms[source < 0] = self.design.instrument_terms(new) @ self._pooling

        fitted = self.problem(using)
        span, given = fitted.span, study.sample.within(fitted.instruments)
        slopes = span.slopes(given) / span.scale[:, None]
        controls = np.hstack([self.design.control_terms(d), learned[:, 2:]])[:, : len(slopes)]
        values = _chosen(using, learned, terms) - study.sample.mean(fitted.instruments)
        values -= controls @ slopes - span.center @ slopes
        if study.grouping.absorb:
            # The fixed effects are those of this frame, which may have groups of its own.
            values = replace(study.grouping, cluster=None).sample(frame).demeaned(values)
        names = [f"terms_{number + 1}" for number in range(terms.shape[1])]
        names = names if self.weak else ["z_prediction", "z_contrast", *names]
        return pd.DataFrame(values, index=frame.index, columns=names)


def _chosen(using: Using, learned: Array, terms: Array) -> Array:
    return np.hstack(
        {"z": [learned[:, :2]], "terms": [terms], "both": [learned[:, :2], terms]}[using]
    )
