"""The result of :meth:`CoCoIV.fit`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, cast

import pandas as pd

from pyro_cocoiv import outcomes
from pyro_cocoiv.api import simulating
from pyro_cocoiv.api.answer import NO_SURFACE, Answer
from pyro_cocoiv.api.predicting import predictions
from pyro_cocoiv.api.serving import instruments_of
from pyro_cocoiv.api.writeup import NO_ROWS
from pyro_cocoiv.criticism import checks, export, outcome, scores
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.criticism.pool import Pool
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.limits import refuse_size
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.draws import effect_draws
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.outcomes.fitting import with_posterior
from pyro_cocoiv.outcomes.inference.sampling import DRAWS
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.process.fitted import FittedSurface
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.intervals import LEVEL, require_level
from pyro_cocoiv.reporting import page, repeat
from pyro_cocoiv.settings import PAPER, Settings, require_seed
from pyro_cocoiv.simulation.program import TableModel
from pyro_cocoiv.storage import fits
from pyro_cocoiv.storage.record import Record
from pyro_cocoiv.support.progress import reported
from pyro_cocoiv.support.writing import FilePath
from pyro_cocoiv.training.image_coder import ImageNetworks

# The most numbers that one ArviZ group holds unless the user asks for more: 100 MB.
_ARVIZ_VALUES = 12_500_000

Stage = Literal["networks"] | None


class Fit(Answer):
    """An :class:`Answer` with the trained networks behind it, whether fresh or loaded."""

    def __init__(self, record: Record, estimation: Estimation | None, progress: bool) -> None:
        super().__init__(record.findings, estimation, progress)
        self._record, self.networks = record, record.networks

    @property
    def study(self) -> Study:
        """The question and its encoded rows or, if it was loaded without them, the question."""
        rows = self._record.rows
        return cast(Study, self.findings.question) if rows is None else rows.study

    @property
    def outcome_posterior(self) -> OutcomePosterior:
        """The outcome model, with its ``rows``, its ``samples`` and ``predict``."""
        if (posterior := self._posterior(None)) is None:
            raise InputError("This fit has no outcome model, or found no instrument for it.")
        return posterior

    @property
    def learned_strength(self) -> float:
        """The effective first-stage F of the instruments that come from Z."""
        return self.estimation.specifications["z"].first_stage_f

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

    @property
    def table_model(self) -> TableModel:
        """The program that ``simulate`` draws from. It is trained when it is first needed."""
        record, schema = self._record, self.study.schema
        if record.table_model is not None:
            return record.table_model
        if schema.images:
            raise InputError(
                f"A table with images ({listed(schema.coders)}) cannot be simulated: only their "
                "features are modelled, and a table without them would not have the same effect."
            )
        if record.rows is None:
            raise InputError(f"An earlier release saved this fit with no table model. {NO_ROWS}")
        model = simulating.learn_table_model(record, record.rows.study, self.estimation.roles)
        self._record = replace(record, table_model=model)
        return model

    @property
    def image_networks(self) -> dict[Hashable, ImageNetworks]:
        """By image column: the ``models`` and ``guides`` of its folds."""
        return cast(dict[Hashable, ImageNetworks], self.study.schema.coders)

    @reported("Predicting")
    def predict(self, frame: Table, *, level: float = LEVEL) -> pd.DataFrame:
        """The response h(x, w) at each row's treatment and controls, on the frame's index.

        ``estimate`` is the mean outcome if a unit with those controls were given that treatment,
        and ``lower`` and ``upper`` are its pointwise band. The band is unbounded when ``interval``
        is, and at a treatment far beyond the fit's. Any fixed effects are at their mean. A row
        without its treatment gets NaN. The instruments and the outcome need not be there.

        Raises
        ------
        InputError
            If a column is absent or has a value that the fit cannot take, or there is no response.
        """
        surface, effect = self._record.surface, self.effect()
        if surface is None:
            raise effect.missing() if effect.estimate is None else InputError(NO_SURFACE)
        margins = surface.margins
        if require_level(level) != LEVEL:
            if not isinstance(fitted := self.estimation.surface, FittedSurface):
                raise InputError("Today's rules choose other instruments, so only 95% is known.")
            margins = fitted.margins(self.effect("2sls", level=level))
        return predictions(self._record, surface, margins, self.study.schema.cleaned(frame))

    @reported("Drawing the instruments")
    def instruments(self, frame: Table, draws: int | None = None) -> pd.DataFrame:
        """Instruments for any IV library, on the frame's index. Columns are matched by name.

        The controls are already partialled out, and rows from the fit get their out-of-fold
        values. There is one column for each treatment. A row with a gap for which the fit dropped
        rows gets NaN. The paper's method gives the posterior mean of z, or ``draws`` draws of it
        with (draw, coordinate) columns.
        """
        _require_count("draws", 1 if draws is None else draws)
        if self.effect().estimate is None:
            raise self.effect().missing()
        return instruments_of(
            self._record, self._estimation, self.study.schema.cleaned(frame), draws
        )

    @reported("Simulating")
    def simulate(self, rows: int, seed: int = 0) -> pd.DataFrame:
        """A new table with the columns that the fit read, in their order, types and units.

        Each column keeps its support: its labels, zeros, gaps, bounds and whole numbers. The
        treatment follows the covariates and the outcome follows the drawn treatment, so the call
        that made this fit runs on it. Clusters and other units are invented, and numbered from 1.
        The first call trains the :class:`TableModel`, which takes a few seconds.

        Raises
        ------
        InputError
            If the fit has images, or an earlier release saved it without its rows.
        """
        _require_count("rows", rows)
        refuse_size(rows, len(self.study.covariates))
        seed, model = require_seed(seed), self.table_model
        return simulating.simulated(self._record, model, int(rows), seed)

    @reported("Saving")
    def save(self, path: FilePath, *, rows: bool = False) -> None:
        """Write the fit to one file for :func:`load`.

        Unless ``rows`` is set, it holds no rows, and whatever rests on fewer than five of them can
        be read only with the fitted table in hand.
        """
        if rows and self._record.rows is None:
            raise InputError(NO_ROWS)
        if self._record.rows is not None and not self.study.schema.images:
            _ = self.table_model  # It is trained now, since the file may have no rows for that.
        record = replace(self._record, findings=self._illustrated(self.findings))
        fits.save(path, record, rows)

    @reported("Drawing")
    def to_arviz(
        self,
        frame: Table | None = None,
        *,
        draws: int | None = None,
        max_rows: int | None = None,
        stage: Stage = None,
    ) -> Any:
        """Posterior and predictive draws for ArviZ, with ``effect`` and ``is_instrument``.

        They are the outcome model's if there is one, unless ``stage`` is ``"networks"``. Each row
        is served by the network of its ``fold``, and latent coordinates differ between folds. The
        predictive groups come from the story that :meth:`check` tests.
        ``draws`` is 200 for the networks, and at most 1,000 for an outcome model. Past
        ``max_rows`` the rows are a seeded random sample; the default keeps a group under 100 MB.
        """
        posterior, spec = self._posterior(stage), self.networks.spec
        draws = (200 if posterior is None else DRAWS) if draws is None else draws
        _require_count("draws", draws)
        width = (
            1 + len(posterior.own)
            if posterior
            else max(len(spec.schema.covariates) + 2, spec.z_dim + spec.c_dim)
        )
        limit = max(1, _ARVIZ_VALUES // (draws * width)) if max_rows is None else max_rows
        _require_count("max_rows", limit)
        estimation = self.estimation
        effects = effect_draws(estimation, draws)
        if posterior is not None:
            rows = outcome.chosen_rows(self.study, posterior, frame, limit)
            return outcome.outcome_to_arviz(self.study, posterior.thinned(draws), rows, effects)
        observed = self._observed(frame, limit)
        pool = self._pool(observed, draws) if self._checks_tables(stage) else None
        return export.to_arviz(observed, effects, estimation.specifications.study, pool)

    @reported("Checking")
    def check(
        self,
        frame: Table | None = None,
        *,
        statistics: Mapping[str, checks.Statistic] | None = None,
        joint: Mapping[str, checks.Joint] | None = None,
        reconstruct: bool = False,
        draws: int = 200,
        max_rows: int = 5000,
        stage: Stage = None,
    ) -> pd.DataFrame:
        """Statistics beside their 95% predictive range and two-sided p-value.

        They are each column's moments and share of zeros, or its shares of levels, and the columns'
        rank correlations, in tables like those of :meth:`simulate`. With an outcome model they are
        of the outcome given the treatment. The tables come from the networks' trained priors and
        decoder if ``stage`` is ``"networks"``, if the model changes those, or if there are images.
        With ``reconstruct``, each replicated row follows the latents of an observed one.
        ``statistics`` maps names to functions of one column, and ``joint`` of the whole table.
        """
        _require_count("draws", draws)
        _require_count("max_rows", max_rows)
        if (posterior := self._posterior(stage)) is not None:
            rows = outcome.chosen_rows(self.study, posterior, frame, max_rows)
            return outcome.check_outcome(
                self.study, posterior.thinned(draws), rows, statistics, joint
            )
        if self._checks_tables(stage):
            limit = min(max_rows, Pool.most_rows(self.study.schema.width))
            observed = self._observed(frame, limit, networks=reconstruct)
            pool = self._pool(observed, draws)
            tables = pool.similar(draws) if reconstruct else pool.fresh(draws)
        else:
            observed = self._observed(frame, max_rows)
            tables = checks.network_tables(observed, draws, reconstruct)
        return checks.predictive_check(observed, tables, statistics, joint)

    @reported("Scoring")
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
        """How much Z moves with each covariate: the size of ∂z/∂d, over rows and coordinates."""
        return scores.influence(self._observed(frame, max_rows))

    def _under(self, priors: Priors) -> Estimation:
        estimation, fitted = super()._under(priors), self._posterior(None)
        if fitted is None:
            return estimation
        same = estimation.roles.split == self.estimation.roles.split
        same = same and set(priors.exclusion) == set(self.study.priors.exclusion)
        if not same and fitted.table.own_columns:
            raise InputError(f"These priors change the instruments, so fit {fitted.name} again.")
        table = fitted.table if same else None
        return with_posterior(estimation, fitted.model, fitted.draws.inference, table=table)

    def _page(self, findings: Findings) -> str:
        networks, settings = self.networks, self.networks.spec.settings
        name, usual = (
            ("CoCoIV.paper", PAPER) if settings.method == "paper" else ("CoCoIV", Settings())
        )
        given = {"seed": str(networks.seed)} if networks.seed else {}
        for pair in networks.pairs[:1]:
            for key, program, stock in (("model", pair.model, Model), ("guide", pair.guide, Guide)):
                given |= {} if type(program) is stock else {key: type(program).__name__}
        if model := findings.outcome_model:
            given["outcome_model"] = "outcomes." * hasattr(outcomes, model.split("(")[0]) + model
        given |= networks.options
        given |= {k: repr(v) for k, v in vars(settings).items() if v != getattr(usual, k)}
        arguments = repeat.question_arguments(findings.question)
        code = repeat.call(f"{repeat.call(name, given)}.fit", arguments, "frame")
        return page.whole(findings, code, networks.history if networks.pairs else None)

    def _posterior(self, stage: Stage) -> OutcomePosterior | None:
        if stage not in (None, "networks"):
            raise InputError(f'stage must be "networks" or None, not {stage!r}.')
        if self._estimation is None:
            raise InputError(NO_ROWS)
        posterior = self._estimation.posterior
        return posterior if isinstance(posterior, OutcomePosterior) and stage is None else None

    def _checks_tables(self, stage: Stage) -> bool:
        """Whether predictions come from the table model, and not from the networks' own story."""
        return stage is None and not (self.networks.has_own_story or self.study.schema.images)

    def _pool(self, observed: Observed, draws: int) -> Pool:
        model = self.table_model
        return simulating.simulated_pool(self._record, model, observed, draws)

    def _observed(self, frame: Table | None, max_rows: int, networks: bool = True) -> Observed:
        _require_count("max_rows", max_rows)
        if self._record.rows is None:
            raise InputError(NO_ROWS)
        if networks:
            self.networks.require_trained()
        return Observed.of(self.study, self.networks, frame, max_rows)


def _require_count(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
