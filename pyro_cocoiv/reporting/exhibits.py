"""The tables of a summary or a report, each with a title and a key in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite

import numpy as np
import pandas as pd

from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.findings.findings import BOUNDED, INCOMPLETE, Findings, Latents
from pyro_cocoiv.findings.tables.sensitivity import sensitivity_table
from pyro_cocoiv.reporting.layout import TextRows
from pyro_cocoiv.support.numerals import Writer, alike, chance, p_is, percent, span

_MAX_ROWS = 25
_MAX_LATENTS = 8
_LOADINGS = 3
_SKEWED, _TAILED = 0.5, 0.5


@dataclass(frozen=True)
class Exhibit:
    """A table whose first row is its header."""

    title: str
    rows: TextRows
    key: str


def about_the_effect(findings: Findings) -> Iterator[Exhibit]:
    """One treatment's effects by group, and the rival readings."""
    yield from (_groups(findings, table) for table in findings.groups)
    if findings.effect.rivals:
        yield _rivals(findings)


def about_the_columns(findings: Findings) -> Exhibit:
    """The candidates, or the latents."""
    latents = findings.latents
    return _candidates(findings) if latents is None else _latents(findings, latents)


def in_report(findings: Findings) -> Iterator[Exhibit]:
    """The first stage, the balance of the controls, and the sensitivity to a direct effect."""
    details, schema = findings.details, findings.question.schema
    if details is not None and details.first_stage is not None:
        table = details.first_stage
        write = _writer(table.head(_MAX_ROWS))
        rows = [(str(name), *_cells(row, write)) for name, row in table.head(_MAX_ROWS).iterrows()]
        key = (
            f"How far a unit of each instrument moves {schema.treatment.name}, with the controls "
            f"held fixed.{_more(len(table), 'fit.first_stage()')}"
        )
        yield Exhibit("First stage", [("Instrument", "Slope", *_headers(findings)), *rows], key)
    if details is not None and details.balance is not None and len(details.balance):
        yield _balance(findings, details.balance)
    if findings.effect.estimate is not None:
        yield _sensitivity(findings)


def _groups(findings: Findings, table: pd.DataFrame) -> Exhibit:
    write = _writer(table)
    rows = [
        (str(name), *_cells(row, write), _styled(row["first_stage_f"], ",.1f"), f"{row['rows']:,}")
        for name, row in table.iterrows()
    ]
    p_equal = table["p_equal"].iloc[0]
    key = "Too few groups or clusters have an estimate to test whether the effects are equal."
    if isfinite(p_equal):
        finding = "The effects differ" if p_equal < 0.05 else "The effects may well be equal"
        key = f"{finding} ({p_is(p_equal)}). F is the instruments' strength within the group."
    key += " Groups of under five rows are left out." * table.attrs.get(INCOMPLETE, False)
    header = str(table.index.name), "Effect", *_headers(findings), "F", "Rows"
    return Exhibit(f"Effect by {table.index.name}", [header, *rows], key + _proviso(findings))


def _rivals(findings: Findings) -> Exhibit:
    write = alike((rival.estimate, *rival.interval) for rival in findings.effect.rivals)
    rows = [
        (
            listed(rival.columns),
            "" if rival.probability is None else f"{rival.probability:.2f}",
            write(rival.estimate),
            span(rival.interval, write=write),
        )
        for rival in findings.effect.rivals
    ]
    header = "Rival instruments", "Probability", "Effect", _headers(findings)[0]
    key = "Other choices of instruments that fit the table, and the effect that each would give."
    return Exhibit("Rival explanations", [header, *rows], key)


def _candidates(findings: Findings) -> Exhibit:
    shown = findings.roles.sort_values("rank").head(_MAX_ROWS)
    write = alike(shown[["implied_effect"]].to_numpy(float))
    rows = [
        (
            str(name),
            _styled(row["instrument_probability"], ".2f"),
            _styled(row["first_stage_f"], ",.1f"),
            write(row["implied_effect"]),
            _styled(row["predictability"], ".0%"),
            row["role"] + (" (declared)" if row["declared"] else ""),
        )
        for name, row in shown.iterrows()
    ]
    header = "Column", "P(instrument)", "F", "Implied effect", "Predictable", "Used as"
    cells: TextRows = [header, *rows]
    strength = "the treatment, and the implied effect is the answer if it were the only instrument"
    if findings.others:
        # No one column implies an effect for several treatments.
        cells, strength = (
            [(*row[:3], *row[4:]) for row in cells],
            "the treatment that it moves most",
        )
    key = (
        f"Likeliest instrument first. F is how strongly the column moves {strength}. Predictable "
        "is the share of its variance that the other columns explain; a random one has almost none."
    )
    return Exhibit("Candidates", cells, key + _more(len(findings.roles), "fit.roles"))


def _latents(findings: Findings, latents: Latents) -> Exhibit:
    rows, write = [], _writer(latents.table.head(_MAX_LATENTS))
    for name, row in latents.table.head(_MAX_LATENTS).iterrows():
        loadings, role = latents.loadings[name], findings.roles.loc[name]
        largest = loadings.iloc[np.argsort(-loadings.abs().to_numpy())[:_LOADINGS]]
        fault = "dependent" if isfinite(row["dependence"]) else "near Gaussian"
        rows.append(
            (
                str(name),
                f"{role['instrument_probability']:.2f}" if row["candidate"] else fault,
                write(row["estimate"]),
                _shape(row),
                ", ".join(f"{column} {value:+.2f}" for column, value in largest.items()),
            )
        )
    header = "Latent", "P(instrument)", "Implied effect", "Shape", "Most correlated columns"
    key = (
        f"A latent is a weighted sum of the columns, and they hold {len(latents.table)}. One can "
        "be an instrument only if it is clearly not Gaussian, and is independent of the others. "
        "The implied effect is the answer if it were the only instrument. fit.latents and "
        "fit.loadings have more."
    )
    return Exhibit("Latents", [header, *rows], key)


def _shape(latent: pd.Series) -> str:
    skewness, kurtosis = latent["skewness"], latent["kurtosis"]
    # Only a variable with two values reaches Pearson's bound.
    if kurtosis < skewness**2 - 1.9:
        return "two values"
    if abs(skewness) > _SKEWED:
        return "skewed"
    return "bell" if abs(kurtosis) < _TAILED else "heavy tails" if kurtosis > 0 else "light tails"


def _balance(findings: Findings, table: pd.DataFrame) -> Exhibit:
    worst = table.iloc[np.sort(np.argsort(-table["correlation"].abs().to_numpy())[:_MAX_ROWS])]
    write = _writer(worst)
    rows = [
        (
            *map(str, names),
            write(row["mean"]),
            _styled(row["correlation"], ".2f"),
            *_cells(row, write),
        )  # type: ignore[call-overload]
        for names, row in worst.iterrows()
    ]
    header = "Instrument", "Control", "Mean", "Correlation", "Difference", *_headers(findings)
    key = (
        "How much each control differs with a unit of the instrument. A random instrument shows "
        "no differences beyond chance. One that does is valid only given the controls, and may "
        f"differ in unmeasured ways too.{_more(len(table), 'fit.balance()')}"
    )
    return Exhibit("Balance", [header, *rows], key)


def _sensitivity(findings: Findings) -> Exhibit:
    table = sensitivity_table(findings, None).iloc[::5]
    write = alike([table.index, *table.to_numpy(float)])
    rows = [
        (write(direct), write(value), span((low, high), write=write))
        for direct, value, low, high in table.itertuples()
    ]
    key = (
        f"The answer if the instruments also reached {findings.question.schema.outcome.name} "
        "directly, by this much for each standard deviation of them. No table can rule that out."
    )
    header = "Direct effect", "Estimate", _headers(findings)[0]
    return Exhibit("Sensitivity", [header, *rows], key + _proviso(findings))


def _proviso(findings: Findings) -> str:
    verdict = findings.effect.verdict
    doubtful = (
        f" These figures take the instruments as given, and the verdict on them is {verdict}."
    )
    if verdict == "identified":
        return " These figures take the instruments as exactly valid." * findings.effect.doubted
    return doubtful


def _headers(findings: Findings) -> tuple[str, str]:
    return f"{percent(findings.effect.level)} interval", "p-value"


def _writer(table: pd.DataFrame) -> Writer:
    return alike(table[BOUNDED].to_numpy(float))


def _cells(row: pd.Series, write: Writer) -> tuple[str, str, str]:
    ends = row["lower"], row["upper"]
    return (
        write(row["estimate"]),
        "" if np.isnan(ends).any() else span(ends, write=write),
        chance(row["p_value"]),
    )


def _styled(value: float, style: str) -> str:
    return format(value, style) if isfinite(value) else ""


def _more(count: int, where: str) -> str:
    return f" {count - _MAX_ROWS} more are in {where}." if count > _MAX_ROWS else ""
