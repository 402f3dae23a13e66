"""The result of :meth:`CoCoIV.fit`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, get_args

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.bayes import checks, export, scores
from pyro_cocoiv.bayes.observed import Observed
from pyro_cocoiv.data.schema import Table, as_frame
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.registry import require_known
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.identification import Identification
from pyro_cocoiv.linalg import Array
from pyro_cocoiv.model import Model
from pyro_cocoiv.results import report, tables, verdict
from pyro_cocoiv.results.effect import Effect
from pyro_cocoiv.results.inference import Inference, Published, WithRoles
from pyro_cocoiv.results.instruments import Using
from pyro_cocoiv.results.summary import Findings, Summary
from pyro_cocoiv.storage import fits
from pyro_cocoiv.storage.files import FilePath, write_atomically
from pyro_cocoiv.training.crossfit import Networks

# The most numbers that one ArviZ group holds unless the user asks for more: 100 MB.
_ARVIZ_VALUES = 12_500_000


class Fit:
    """Trained networks, the roles of the columns, and the effect that follows from them.

    Attributes
    ----------
    found
        The role posterior and the leading split. None under the paper's method.
    learned
        What the networks give for the study's rows, for use as instruments.
    """

    def __init__(
        self, study: Study, found: Identification | None, networks: Networks, learned: Array
    ) -> None:
        self.study, self.found, self.networks, self.learned = study, found, networks, learned
        self._inference: Inference = (
            Published(study, networks, learned)
            if found is None
            else WithRoles(study, networks, learned, found)
        )

    def effect(self, estimator: str = "2sls", *, using: Using = "both") -> Effect:
        """The effect, its interval and the verdict.

        Parameters
        ----------
        estimator
            ``"2sls"``, ``"gmm"``, ``"dml"``, ``"ortho"``, ``"poly2sls"`` or ``"kernel_iv"``.
        using
            The instruments: those learned through ``"z"``, the instrument columns' fixed
            ``"terms"``, or ``"both"``. Weak instruments always use the terms alone.
        """
        require_known(estimator)
        if using not in get_args(Using):
            raise InputError(f"using must be one of {get_args(Using)}, not {using!r}.")
        return self._inference.effect(estimator, using)

    @property
    def roles(self) -> pd.DataFrame:
        """By covariate: ``instrument_probability``, ``role`` and whether it was ``declared``.

        The role is ``instrument``, ``control`` or ``unused``. The paper's method leaves the
        probability NaN and the role ``unchecked``.
        """
        return tables.roles_table(self.study, self.found)

    @property
    def comparisons(self) -> pd.DataFrame:
        """OLS without and with the covariates, and 2SLS on the same split with linear terms."""
        return self._comparisons.copy()

    @property
    def learned_strength(self) -> float:
        """The effective first-stage F of the instruments that come from Z."""
        return Moments(self._inference.learned_problem()).first_stage_f

    @property
    def history(self) -> pd.DataFrame:
        """The loss per row by (fold, epoch): one column for each site, and their sum, ``loss``."""
        return self.networks.history.copy()

    @property
    def models(self) -> tuple[Model, ...]:
        """The trained model of each fold."""
        return tuple(pair.model for pair in self.networks.pairs)

    @property
    def guides(self) -> tuple[Guide, ...]:
        """The trained guide of each fold."""
        return tuple(pair.guide for pair in self.networks.pairs)

    def instruments(self, frame: Table, draws: int | None = None) -> pd.DataFrame:
        """Instruments for any IV library, on the frame's index. Columns are matched by name.

        The controls are already partialled out, and rows from the fit get their out-of-fold
        values. The paper's method gives the posterior mean of z, or ``draws`` draws of it with
        (draw, coordinate) columns.
        """
        _require_count("draws", 1 if draws is None else draws)
        return self._inference.instruments(as_frame(frame), draws)

    def response(self, grid: ArrayLike, estimator: str = "2sls") -> pd.DataFrame:
        """The mean outcome if every row had each treatment in ``grid``, with a pointwise 95% band.

        The band covers the same doubts as the headline interval. Outside the observed range of
        a curved response, it is infinite. ``"poly2sls"`` and ``"kernel_iv"`` also give curves.
        """
        effect, curve = self.effect(estimator), self._inference.curve(estimator, "both")
        critical = self._inference.problem("both").critical_value
        straight = estimator == "2sls" and not self._curved
        return tables.response_table(self.study, curve, effect, grid, critical, straight)

    def sensitivity(self, direct_effects: ArrayLike | None = None) -> pd.DataFrame:
        """The estimate and interval if the instruments had these direct effects on the outcome.

        A direct effect is in the outcome's units per standard deviation of the combined
        instrument, signed so that the instrument raises the treatment. The default grid reaches
        past the value that would cancel the estimate.
        """
        spread = verdict.instrument_spread(self._inference.problem("both"), self.study.schema)
        return tables.sensitivity_table(self.effect(), spread, direct_effects)

    def summary(self) -> Summary:
        """The verdict in plain words, the numbers behind it and the assumptions that it needs."""
        return self._findings().text()

    def to_dict(self) -> dict[str, Any]:
        """The summary as data that ``json`` can write. Infinite ends become None."""
        return self._findings().to_dict()

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page with the findings, plots and how to repeat the run."""
        page = report.page(self._findings(), self.networks, report.figures(self))
        with write_atomically(path) as file:
            file.write(page.encode())

    def save(self, path: FilePath) -> None:
        """Write the fit to one file for :func:`load`. The file holds the rows that were used."""
        fits.save(path, self.study, self.found, self.networks, self.learned)

    def to_arviz(
        self, frame: Table | None = None, *, draws: int = 200, max_rows: int | None = None
    ) -> Any:
        """Posterior and predictive draws for ArviZ, for the fit's rows or those of ``frame``.

        Each row is served by the network of its ``fold``, and latent coordinates differ between
        folds. Past ``max_rows`` the rows are a seeded random sample; the default keeps each
        group under 100 MB.
        """
        spec = self.networks.spec
        _require_count("draws", draws)
        width = max(len(spec.schema.covariates) + 2, spec.z_dim + spec.c_dim)
        limit = max(1, _ARVIZ_VALUES // (draws * width)) if max_rows is None else max_rows
        return export.to_arviz(self._observed(frame, limit), draws)

    def check(
        self,
        frame: Table | None = None,
        *,
        statistics: Mapping[str, checks.Statistic] | None = None,
        reconstruct: bool = False,
        draws: int = 200,
        max_rows: int = 5000,
    ) -> pd.DataFrame:
        """Statistics of each column beside their 95% predictive range and two-sided p-value.

        Replicated tables come from the trained priors, so they never see the rows that they are
        compared with. With ``reconstruct`` the latents come from the guide instead.
        ``statistics`` maps names to functions of one column.
        """
        _require_count("draws", draws)
        observed = self._observed(frame, max_rows)
        return checks.predictive_check(observed, draws, statistics, reconstruct)

    def score(
        self, frame: Table | None = None, *, draws: int = 200, max_rows: int = 1000
    ) -> pd.Series:
        """Per row: the ELBO, the importance-weighted log likelihood of d and each factor's loss.

        ``pareto_k`` is the median over rows. The default method scores each of its own rows with
        the network that never saw it; the paper's needs a ``frame`` of new rows for that.
        """
        _require_count("draws", draws, least=25)
        return scores.held_out_scores(self._observed(frame, max_rows), draws)

    def influence(self, frame: Table | None = None, *, max_rows: int = 2000) -> pd.Series:
        """How much Z moves with each covariate: the mean of |∂z/∂d| over rows and coordinates."""
        return scores.influence(self._observed(frame, max_rows))

    def __repr__(self) -> str:
        schema, rows = self.study.schema, self.study.rows
        return f"<Fit of {schema.outcome.name!r} on {schema.treatment.name!r}, {rows:,} rows>"

    def _repr_html_(self) -> str:
        return report.fragment(self._findings())

    @property
    def _curved(self) -> bool:
        return self.found is not None and self.found.curvature is not None

    @cached_property
    def _comparisons(self) -> pd.DataFrame:
        return tables.comparisons_table(self.study, self.found.split if self.found else frozenset())

    def _findings(self) -> Findings:
        return Findings(self.study, self.effect(), self.roles, self._comparisons, self._curved)

    def _observed(self, frame: Table | None, max_rows: int) -> Observed:
        _require_count("max_rows", max_rows)
        return Observed.of(self.study, self.networks, frame, max_rows)


def load(
    path: FilePath,
    *,
    model: type[Model] | None = None,
    guide: type[Guide] | None = None,
    device: str = "cpu",
) -> Fit:
    """Open a saved fit. Nothing is trained, and no code in the file is run.

    A custom model or guide is found by name if it is already imported; otherwise pass its class.
    """
    return Fit(*fits.load(path, model, guide, device))


def _require_count(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
