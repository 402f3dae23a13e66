"""The estimator that users call."""

from collections.abc import Hashable
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import pandas as pd
import torch

from pyro_cocoiv.data.study import Names, prepare
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.identification import identify
from pyro_cocoiv.model import Model
from pyro_cocoiv.results.fit import Fit
from pyro_cocoiv.settings import PAPER, Settings
from pyro_cocoiv.spec import Spec
from pyro_cocoiv.training.crossfit import fit_networks
from pyro_cocoiv.training.isolation import resolve_device


class CoCoIV:
    """Estimates a treatment's effect with an instrument that it learns from the covariates.

    Parameters
    ----------
    seed
        Fixes the folds, the initial weights and every draw.
    model, guide
        :class:`Model` and :class:`Guide`, or subclasses. Each fold gets its own instances.
    device
        ``"auto"`` takes CUDA where there is one.
    progress
        Whether to show a progress bar on standard error.
    settings, **changes
        The hyperparameters, and changes to them by name, such as ``epochs=40``.

    Examples
    --------
    >>> fit = CoCoIV(seed=0).fit(frame, treatment="p401k", outcome="pira")
    >>> print(fit.summary())
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        model: type[Model] = Model,
        guide: type[Guide] = Guide,
        device: str | torch.device = "auto",
        progress: bool = True,
        settings: Settings | None = None,
        **changes: Any,
    ) -> None:
        if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
            raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
        for name, given, base in (("model", model, Model), ("guide", guide, Guide)):
            if not (isinstance(given, type) and issubclass(given, base)):
                raise InputError(f"{name} must be a subclass of {base.__name__}, not {given!r}.")
        known = [field.name for field in fields(Settings)]
        for name in changes.keys() - known:
            raise InputError(f"There is no setting {name!r}. They are {', '.join(known)}.")
        self.seed, self.model, self.guide = seed, model, guide
        self.device, self.progress = device, progress
        self.settings = replace(settings or Settings(), **changes)

    @classmethod
    def paper(cls, **arguments: Any) -> "CoCoIV":
        """The published method and hyperparameters. It infers no roles, and checks nothing."""
        return cls(settings=PAPER, **arguments)

    def fit(
        self,
        frame: pd.DataFrame,
        treatment: Hashable,
        outcome: Hashable,
        *,
        covariates: Names = None,
        instruments: Names = None,
        controls: Names = None,
        cluster: Hashable | None = None,
    ) -> Fit:
        """Infer the columns' roles, train the networks and return a new :class:`Fit`.

        Parameters
        ----------
        frame
            One row for each unit. It is not changed.
        treatment, outcome
            Columns that are continuous or binary.
        covariates
            The columns to consider. The default is all the others.
        instruments
            Columns known to be instruments. The estimate then rests on these alone.
        controls
            Columns known not to be instruments.
        cluster
            A column of group labels, when rows in a group are not independent.

        Raises
        ------
        InputError
            A ``ValueError`` that names the column or argument at fault.
        TrainingError
            If the loss stops being finite.
        """
        settings, seed, device = self.settings, int(self.seed), resolve_device(self.device)
        study = prepare(
            frame,
            treatment,
            outcome,
            covariates,
            instruments,
            controls,
            cluster,
            settings.standardize,
        )
        if settings.published:
            if study.instruments:
                raise InputError(
                    "The paper's method cannot use declared instruments; CoCoIV() can."
                )
            found, spec = None, Spec.shared(study.schema, settings)
        else:
            found = identify(study)
            spec = Spec.split(study.schema, settings, found.split)
        networks = fit_networks(study, spec, (self.model, self.guide), seed, device, self.progress)
        return Fit(study, found, networks)
