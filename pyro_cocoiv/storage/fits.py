"""Write a fit's parts to a file, read them back, and give them their rows again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.limits import refuse_size
from pyro_cocoiv.data.study import Study, prepare_again
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.effects.plan import Plan
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.files import archive
from pyro_cocoiv.files.writing import FilePath
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.methods import METHODS, Served
from pyro_cocoiv.model import Model
from pyro_cocoiv.outcomes.analysis import Modelled
from pyro_cocoiv.outcomes.posterior import OutcomeDraws
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.roles.identification import Identification, fit_bend
from pyro_cocoiv.roles.terms import Term
from pyro_cocoiv.storage import keys, migrations
from pyro_cocoiv.storage import networks as stored_networks
from pyro_cocoiv.storage.codecs import optional
from pyro_cocoiv.storage.digests import digests_of, require_same
from pyro_cocoiv.storage.old_tests import old_plan
from pyro_cocoiv.storage.outcome import outcome_draws
from pyro_cocoiv.training.crossfit import Networks


@dataclass(frozen=True)
class Saved:
    """What a file holds. It has the rows only if ``served`` has an analysis."""

    findings: Findings
    found: Identification | None
    plan: Plan | None
    served: Served
    digests: Mapping[str, str]
    outcome: OutcomeDraws | None

    @classmethod
    def of(cls, findings: Findings, analysis: Analysis, served: Served, rows: bool) -> "Saved":
        """A fit's parts, with the rows or with nothing that records one."""
        digests = digests_of(analysis.source, served.networks.fold)
        outcome = analysis.posterior.draws if isinstance(analysis, Modelled) else None
        whole = cls(findings, analysis.found, analysis.plan, served, digests, outcome)
        if rows:
            return whole
        bare = whole._with_terms(lambda term: term.pooled(analysis.study.d))
        found = bare.found and replace(bare.found, curvature=None)
        return replace(bare, found=found, served=replace(served, analysis=None))

    def with_rows(self, frame: Table) -> "Saved":
        """These parts with the analysis of ``frame``, which must hold the fit's own rows."""
        networks = self.served.networks
        study = prepare_again(self.served.question, frame)
        if study.rows != self.findings.rows:
            raise InputError(
                f"The frame does not hold the fit's rows: it has {study.rows:,} usable ones, and "
                f"the fit had {self.findings.rows:,}."
            )
        fold = study.design.folds(len(networks.pairs) or 1, networks.seed)
        require_same(self.digests, digests_of(study, fold))
        if self.served.analysis is not None:
            return self
        saved, networks = (
            self._with_terms(lambda t: t.refitted(study.d)),
            replace(networks, fold=fold),
        )
        if saved.found is not None and self.findings.curved:
            found = replace(saved.found, curvature=fit_bend(study, saved.found.terms))
            saved = replace(saved, found=found)
        learned = METHODS[networks.spec.settings.variant].predict(networks, study.d)
        return saved.analysed(study, networks, learned)

    def analysed(self, study: Study, networks: Networks, learned: Learned) -> "Saved":
        """These parts, with their rows."""
        found, plan = self.found, self.plan
        if plan is None and found is not None and found.split:
            plan = old_plan(study, found, self.findings.effect.weak)
        method = METHODS[networks.spec.settings.variant]
        analysis = method.analyse(study, found, learned, networks.seed, plan)
        if self.outcome is not None and isinstance(analysis, Checked):
            analysis = Modelled(analysis, self.outcome.model, self.outcome.sampler, self.outcome)
        return replace(self, served=replace(self.served, networks=networks, analysis=analysis))

    def _with_terms(self, change: Callable[[Term], Term]) -> "Saved":
        found = self.found and replace(self.found, terms=tuple(map(change, self.found.terms)))
        return replace(self, found=found, plan=self.plan and self.plan.changed(change))


def save(path: FilePath, saved: Saved) -> None:
    """Write the newest format."""
    findings, served, rows = saved.findings, saved.served, None
    question = served.question
    if (analysis := served.analysis) is not None:
        parts = {**vars(analysis.source), "fold": served.networks.fold, "learned": analysis.learned}
        rows = keys.rows(findings.rows, question).dump(SimpleNamespace(**parts))
    content = {
        "question": keys.QUESTION.dump(question),
        "findings": keys.findings(question).dump(findings),
        "roles": optional(keys.identification(findings.rows)).dump(saved.found),
        "plan": optional(keys.PLAN).dump(saved.plan),
        "outcome": optional(outcome_draws(None)).dump(saved.outcome),
        "networks": stored_networks.dump(served.networks),
        "exporter": optional(keys.exporter(question.schema.width)).dump(served.exporter),
        "digests": saved.digests,
        "rows": rows,
    }
    archive.write(path, "fit", keys.VERSION, content)


def load(
    path: FilePath,
    model: type[Model] | None,
    guide: type[Guide] | None,
    outcome_model: type[Outcome] | None,
    device: str,
) -> Saved:
    """Read a file of any version, and rebuild its networks on ``device``."""
    with archive.opened(path, "fit", keys.VERSION) as (version, content):
        content = migrations.upgraded(content, version)
        question = keys.QUESTION.load(content["question"])
        count, width = content["findings"]["rows"], question.schema.width
        refuse_size(count, width)
        networks = stored_networks.load(content["networks"], question.schema, model, guide, device)
        found = optional(keys.identification(count)).load(content["roles"])
        exporter = optional(keys.exporter(width)).load(content["exporter"])
        served = Served(question, networks, exporter, None)
        if version < 3:
            return _completed(served, found, content)
        findings = keys.findings(question).load(content["findings"])
        plan = optional(keys.PLAN).load(content["plan"])
        outcome = optional(outcome_draws(outcome_model)).load(content["outcome"])
        saved = Saved(findings, found, plan, served, dict(content["digests"]), outcome)
        return saved if content["rows"] is None else saved.analysed(*_rows(served, content))


def _rows(served: Served, content: Any) -> tuple[Study, Networks, Learned]:
    counts = content["findings"]
    parts = vars(keys.rows(counts["rows"], served.question).load(content["rows"]))
    networks, learned = replace(served.networks, fold=parts.pop("fold")), parts.pop("learned")
    dropped = keys.DROPPED.load(counts["dropped"])
    return Study(**vars(served.question), **parts, dropped=dropped), networks, learned


def _completed(served: Served, found: Identification | None, content: Any) -> Saved:
    study, networks, learned = _rows(served, content)
    method = METHODS[networks.spec.settings.variant]
    analysis = method.analyse(study, found, learned, networks.seed, None)
    served = replace(served, networks=networks, analysis=analysis)
    findings, served = migrations.completed(served, content)
    assert served.analysis is not None
    return Saved.of(findings, served.analysis, served, rows=True)
