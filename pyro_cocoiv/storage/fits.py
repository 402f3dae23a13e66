"""Write a fit's record to a file, and read it back."""

from dataclasses import replace
from functools import partial
from io import BytesIO
from types import SimpleNamespace
from typing import Any

from pyro_cocoiv.data.limits import refuse_size
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.candidates import profiled
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.storage import images, keys, legacy
from pyro_cocoiv.storage import networks as stored_networks
from pyro_cocoiv.storage.codecs import optional
from pyro_cocoiv.storage.digests import as_shared, open_digests, secret_of
from pyro_cocoiv.storage.outcome import outcome_draws, outcome_table
from pyro_cocoiv.storage.record import FittedRows, Record, Sealed
from pyro_cocoiv.storage.sealing import seal
from pyro_cocoiv.storage.surface import surface
from pyro_cocoiv.storage.table_model import table_model
from pyro_cocoiv.storage.withholding import withheld
from pyro_cocoiv.support import archive
from pyro_cocoiv.support.writing import FilePath


def save(path: FilePath, record: Record, rows: bool) -> None:
    """Write the newest format. Without ``rows``, what rests on a few of them is sealed."""
    shared = not rows and record.rows is not None
    archive.write(path, "fit", keys.VERSION, _shared(record) if shared else _content(record))


def _shared(record: Record) -> dict[str, Any]:
    """What anyone may read of a record that has its rows, with the whole of it sealed inside."""
    assert record.rows is not None
    whole, inner = record.without_rows(), BytesIO()
    shown = withheld(whole, record.rows)
    if shown is not whole:
        archive.pack(inner, "fit", keys.VERSION, _content(replace(whole, table_model=None)))
    study, cells = as_shared(record.rows.study, shown.findings.question.schema)
    sealed = seal(inner.getvalue(), secret_of(study, record.fold_of(study), cells))
    return _content(shown) | {"digests": open_digests(study), "sealed": keys.SEALED.dump(sealed)}


def _content(record: Record) -> dict[str, Any]:
    findings, question, rows = record.findings, record.findings.question, None
    if record.rows is not None:
        parts = vars(record.rows.study) | vars(record.rows) | {"fold": record.networks.fold}
        rows = keys.rows(findings.rows, question).dump(SimpleNamespace(**parts))
        rows["outcome_table"] = optional(outcome_table(question)).dump(record.rows.outcome_table)
    mapping = record.instrument_map
    converted = mapping if isinstance(mapping, legacy.Instruments) else None
    return {
        "question": keys.QUESTION.dump(question),
        "findings": keys.findings(question).dump(findings),
        "networks": stored_networks.dump(record.networks),
        "images": images.dump(question.schema),
        "instrument_map": None if converted else keys.INSTRUMENT_MAP.dump(mapping),
        "legacy_instruments": converted and converted.content,
        "references": keys.references(question).dump(record.references),
        "outcome": optional(outcome_draws(None)).dump(record.outcome),
        "surface": optional(surface(None)).dump(record.surface),
        "table_model": optional(table_model(None, record.networks.device)).dump(record.table_model),
        "rows": rows,
        "digests": record.digests,
        "sealed": record.sealed and keys.SEALED.dump(record.sealed.content),
    }


def load(
    path: FilePath,
    model: type[Model] | None,
    guide: type[Guide] | None,
    outcome_model: type[Outcome] | None,
    device: str,
    unsealed: bytes | None = None,
) -> Record:
    """Read a file of any version, or what was ``unsealed`` of it, with its networks on ``device``.

    Raises
    ------
    InputError
        If the file is damaged, foreign or newer, or names a class that is not imported.
    """
    inner = None if unsealed is None else BytesIO(unsealed)
    with archive.opened(path, "fit", keys.VERSION, inner) as (version, content):
        content = content if version == keys.VERSION else legacy.convert(content, version)
        question = keys.QUESTION.load(content["question"])
        schema = images.load(content["images"], question.schema, model, guide, device)
        question = replace(question, schema=schema)
        refuse_size(content["findings"]["rows"], question.schema.width)
        mapping = keys.INSTRUMENT_MAP.load(content["instrument_map"])
        if content["legacy_instruments"] is not None:
            mapping = legacy.Instruments.read(content["legacy_instruments"], question.schema.width)
        record = Record(
            keys.findings(question).load(content["findings"]),
            stored_networks.load(content["networks"], question.schema, model, guide, device),
            mapping,
            keys.references(question).load(content["references"]),
            optional(outcome_draws(outcome_model)).load(content["outcome"]),
            optional(surface(None if content["outcome"] else outcome_model)).load(
                content["surface"]
            ),
            rows=None,
        )
        tables = optional(table_model(model, record.networks.device)).load(content["table_model"])
        record = replace(record, table_model=tables)
        if content["sealed"] is not None:
            read = partial(load, path, model, guide, outcome_model, device)
            record = replace(record, sealed=Sealed(keys.SEALED.load(content["sealed"]), read))
        if content["rows"] is None:
            return replace(record, digests=keys.DIGESTS.load(content["digests"]))
        return _with_stored_rows(record, content["rows"])


def _with_stored_rows(record: Record, stored: Any) -> Record:
    findings = record.findings
    parts = vars(keys.rows(findings.rows, findings.question).load(stored))
    networks = replace(record.networks, fold=parts.pop("fold"))
    representation = parts.pop("representation")
    study = Study(**vars(findings.question), **parts, dropped=findings.dropped)
    if not findings.roles["rank"].any():
        # The first two formats have no profile of the columns.
        by_position = findings.roles.loc[study.schema.names, :"declared"].reset_index(drop=True)
        findings = replace(findings, roles=profiled(study, by_position))
    table = optional(outcome_table(findings.question)).load(stored["outcome_table"])
    rows = FittedRows(study, representation, table)
    return replace(record, findings=findings, networks=networks, rows=rows)
