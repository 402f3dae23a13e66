"""Write a fit's parts to a file, read them back, and give them their rows again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from pyro_cocoiv.data.limits import refuse_size
from pyro_cocoiv.data.schema import Table
from pyro_cocoiv.data.study import Study, prepare_again
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.files import archive
from pyro_cocoiv.files.writing import FilePath
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.methods import METHODS, Served
from pyro_cocoiv.model import Model
from pyro_cocoiv.roles.identification import Identification, fit_bend
from pyro_cocoiv.roles.terms import Polynomial, pooled_terms
from pyro_cocoiv.storage import keys, migrations
from pyro_cocoiv.storage import networks as stored_networks
from pyro_cocoiv.storage.codecs import optional
from pyro_cocoiv.storage.digests import digests_of, require_same


@dataclass(frozen=True)
class Saved:
    """What a file holds. It has the rows only if ``served`` has an analysis."""

    findings: Findings
    found: Identification | None
    served: Served
    digests: Mapping[str, str]

    @classmethod
    def of(cls, findings: Findings, analysis: Analysis, served: Served, rows: bool) -> "Saved":
        """A fit's parts, with the rows or with nothing that records one."""
        found, digests = analysis.found, digests_of(analysis.study, served.networks.fold)
        if rows:
            return cls(findings, found, served, digests)
        if found is not None:
            found = replace(
                found, terms=pooled_terms(found.terms, analysis.study.d), curvature=None
            )
        return cls(findings, found, replace(served, analysis=None), digests)

    def with_rows(self, frame: Table) -> "Saved":
        """These parts with the analysis of ``frame``, which must hold the fit's own rows."""
        networks, found = self.served.networks, self.found
        study = prepare_again(self.served.question, frame)
        if study.rows != self.findings.rows:
            raise InputError(
                f"The frame does not hold the fit's rows: it has {study.rows:,} usable ones, and "
                f"the fit had {self.findings.rows:,}."
            )
        networks = replace(networks, fold=study.design.folds(len(networks.pairs), networks.seed))
        require_same(self.digests, digests_of(study, networks.fold))
        if self.served.analysis is not None:
            return self
        if found is not None:
            terms = tuple(
                term.with_ranks(lambda part: Polynomial.fitted(study.d, part.feature, part.degree))
                for term in found.terms
            )
            bend = fit_bend(study, terms) if self.findings.curved else None
            found = replace(found, terms=terms, curvature=bend)
        analysis = METHODS[networks.spec.settings.method].estimate(study, found, networks)
        served = replace(self.served, networks=networks, analysis=analysis)
        return replace(self, found=found, served=served)


def save(path: FilePath, saved: Saved) -> None:
    """Write the newest format."""
    findings, served, rows = saved.findings, saved.served, None
    question = served.question
    if (analysis := served.analysis) is not None:
        parts = {**vars(analysis.study), "fold": served.networks.fold, "learned": analysis.learned}
        rows = keys.rows(findings.rows, question).dump(SimpleNamespace(**parts))
    content = {
        "question": keys.QUESTION.dump(question),
        "findings": keys.findings(question).dump(findings),
        "roles": optional(keys.identification(findings.rows)).dump(saved.found),
        "networks": stored_networks.dump(served.networks),
        "exporter": optional(keys.exporter(question.schema.width)).dump(served.exporter),
        "digests": saved.digests,
        "rows": rows,
    }
    archive.write(path, "fit", keys.VERSION, content)


def load(
    path: FilePath, model: type[Model] | None, guide: type[Guide] | None, device: str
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
        if content["rows"] is not None:
            served = _with_stored_rows(served, found, content)
        if version < 3:
            findings, served = migrations.completed(served, content)
            assert served.analysis is not None
            return Saved.of(findings, served.analysis, served, rows=True)
        findings = keys.findings(question).load(content["findings"])
        return Saved(findings, found, served, dict(content["digests"]))


def _with_stored_rows(served: Served, found: Identification | None, content: Any) -> Served:
    counts = content["findings"]
    parts = vars(keys.rows(counts["rows"], served.question).load(content["rows"]))
    networks, learned = replace(served.networks, fold=parts.pop("fold")), parts.pop("learned")
    study = Study(**vars(served.question), **parts, rows_dropped=counts["rows_dropped"])
    analysis = METHODS[networks.spec.settings.method].analyse(study, found, learned, networks.seed)
    return replace(served, networks=networks, analysis=analysis)
