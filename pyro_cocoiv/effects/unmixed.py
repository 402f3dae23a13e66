"""The default method's analysis, with learned latents in place of columns."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import tables, verdict
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.findings import BIN_EDGES, BOUNDED, Findings, Latents
from pyro_cocoiv.effects.instruments import Projection, Using
from pyro_cocoiv.effects.plan import Plan
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.confidence import Confidence
from pyro_cocoiv.estimators.diagnostics import endogeneity
from pyro_cocoiv.estimators.intervals import hull
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.linear import two_stage_least_squares
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.latents import denoised, identify_latents, latent_names, latent_study
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.terms import Linear, Term


class Unmixed(Checked):
    """``study`` has the latents for its covariates, and ``source`` has the user's columns."""

    def __init__(
        self,
        source: Study,
        found: Identification,
        learned: Learned,
        seed: int,
        plan: Plan | None = None,
    ) -> None:
        assert found.unmixing is not None
        self.unmixing, study = found.unmixing, latent_study(source, found.unmixing)
        if plan is None:
            fixed = Regressors.of(study, found.terms, found.split)
            plan = Plan(fixed, None, (), (), "the latents are Z itself")
        super().__init__(study, found, learned, seed, plan)
        self.source = source

    def learned_problem(self) -> Problem:
        return self.instruments.problem("terms")

    def assessment(self, using: Using) -> verdict.Assessment:
        if using in ("terms", "linear"):
            raise InputError('split="latent" chooses no columns, so it has only Z to use.')
        return super().assessment("both")

    def under(self, priors: Priors) -> "Unmixed":
        source = replace(self.source, priors=priors)
        return Unmixed(source, identify_latents(source, self.unmixing), self.learned, self.seed)

    @cached_property
    def varying(self) -> verdict.Assessment:
        return self.assessment("both")

    def _rebuilt(self, source: Study) -> "Unmixed":
        found = self._found_at(source.design.level)
        return Unmixed(source, found, self.learned, self.seed, self.plan)

    @cached_property
    def roles(self) -> pd.DataFrame:
        table = tables.roles_table(self.study, self.found)
        table.loc[latent_names(self.unmixing.count), "declared"] = False
        return table

    @cached_property
    def findings(self) -> Findings:
        names, study = pd.Index(latent_names(self.unmixing.count), name="latent"), self.study
        values, weights = study.d[:, : len(names)], study.design.root**2 / study.rows
        table = pd.DataFrame(
            {
                "candidate": np.arange(len(names)) < self.unmixing.candidates,
                "non_gaussianity": self.unmixing.non_gaussianity,
                "dependence": self.unmixing.dependence,
                "skewness": weights @ values**3,
                "kurtosis": weights @ values**4 - 3,
            },
            names,
        )
        implied = [self._implied(j) for j in range(self.unmixing.candidates)]
        table = table.join(pd.DataFrame(implied, names[: len(implied)], BOUNDED, float))
        clipped = values.clip(BIN_EDGES[0], BIN_EDGES[-1])
        shares = [np.histogram(own, BIN_EDGES, weights=weights)[0] for own in clipped.T]
        latents = Latents(
            table, pd.DataFrame(self._loadings(values), self._mixed, names), np.array(shares)
        )
        test = endogeneity(self.learned_problem()) if self.found.split else None
        return replace(self._findings(None), endogeneity=test, latents=latents)

    @cached_property
    def projection(self) -> Projection:
        """The instruments, net of the other latents and the controls, as a function of ``d``."""
        source, unmixing, problem = self.source, self.unmixing, self.learned_problem()
        latents = unmixing.weights @ denoised(unmixing(source.d), unmixing, source)
        held = np.eye(source.schema.width)[:, source.schema.features(source.controls)]
        # They are linear in the latents and controls, so this regression is exact.
        net = problem.partial(problem.instruments)
        slopes = np.linalg.lstsq(problem.design.within(self.study.d), net, rcond=None)[0]
        weights = np.hstack([latents, held]) @ slopes
        linear = Linear(np.arange(len(weights)), unmixing.center, weights)
        regressors = Regressors((Term(frozenset(), linear, True),), (), np.empty(0, np.intp))
        width = weights.shape[1]
        return Projection(
            regressors, None, np.eye(width), (), np.empty((0, width)), np.zeros(width)
        )

    @property
    def _mixed(self) -> pd.Index:
        source = self.source
        names = source.names(source.schema.positions - source.controls)
        return pd.Index(names, name="column", tupleize_cols=False)

    def _loadings(self, values: Array) -> Array:
        """Each column's correlation with each latent. A category's is its strongest level's."""
        schema, design = self.source.schema, self.source.design
        columns = design.within(self.source.d)
        correlations = columns.T @ design.within(values) / design.rows
        correlations /= np.sqrt(np.mean(columns**2, axis=0)).clip(min=1e-12)[:, None]
        place = {name: j for j, name in enumerate(schema.names)}
        blocks = (correlations[schema.features([place[name]])] for name in self._mixed)
        return np.array([own[np.abs(own).argmax(axis=0), range(own.shape[1])] for own in blocks])

    def _implied(self, latent: int) -> Array:
        """The estimate and interval if this latent were the only instrument."""
        problem = Regressors.of(self.study, self.found.terms, frozenset([latent])).problem(
            self.study
        )
        confidence = Confidence(problem, problem)
        estimate = confidence.widened(two_stage_least_squares(problem))
        ends = hull(confidence.around(estimate))
        return np.multiply([estimate.value, *ends], self.study.schema.effect_unit)
