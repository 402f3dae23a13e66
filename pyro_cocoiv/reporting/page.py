"""The findings as HTML: a fragment for notebooks, and a self-contained page."""

import base64
import io
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from importlib.metadata import version
from typing import Any

import pandas as pd

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.reporting.summary import Account

_PACKAGES = ("pyro_cocoiv", "pyro-ppl", "torch", "numpy", "pandas", "linearmodels")
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: white;
       max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #e1e4e8 }
img { width: 25rem; max-width: 100% }
pre { background: #f4f5f7; padding: .75rem; white-space: pre-wrap }
.verdict { padding: .75rem 1rem; border-left: 4px solid #d9822b; background: #fdf3e7 }
.identified { border-color: #1f6fb2; background: #eaf2fa }
"""


def fragment(findings: Findings, pictures: str = "", level: int = 3) -> str:
    """The verdict, numbers, rivals, roles, notes and assumptions. Users' text is escaped."""

    def section(title: str, body: str) -> str:
        return f"<h{level + 1}>{title}</h{level + 1}>\n{body}\n" if body else ""

    account = Account(findings)
    return "".join(
        [
            f"<h{level}>{_text(account.title)}</h{level}>\n",
            f'<p class="verdict {account.effect.verdict}">{_text(account.verdict)}</p>\n',
            account.revision and f'<p class="verdict">{_text(account.revision)}</p>\n',
            _table(list(account.numbers()), header=False),
            account.estimand and f"<p>{_text(account.estimand)}</p>\n",
            section("Beyond the linear model", _bullets(account.additions())),
            section("Rival explanations", _table(account.rivals())),
            section("Plots", pictures),
            section(
                "Candidates", _table(account.shown_roles()) + f"<p>{account.key_to_roles()}</p>"
            ),
            section("Data", _bullets(account.notes())),
            section("The answer assumes that", _bullets(account.assumptions())),
        ]
    )


def whole(
    findings: Findings,
    function: str,
    options: Mapping[str, Any],
    history: pd.DataFrame | None = None,
) -> str:
    """A page that loads nothing and runs no script. ``function`` and ``options`` repeat the run."""
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(Account(findings).title)}</title>
<style>{_STYLE}</style>
<body>
{fragment(findings, _pictures(findings, history), level=1)}
<h2>To repeat the run</h2>
<pre>{escape(_call(findings.question, function, options))}</pre>
<p>Python {platform.python_version()}, {versions}.</p>
</body>
</html>
"""


def _pictures(findings: Findings, history: pd.DataFrame | None) -> str:
    """The plots that suit these findings, as inline images."""
    from matplotlib.figure import Figure

    from pyro_cocoiv.reporting import figures

    chosen: dict[str, Callable[[Any], object]] = {
        "The effect beside its rivals and OLS": partial(figures.effect, findings)
    }
    if findings.effect.verdict != "unchecked":
        chosen["Each column's probability of being an instrument"] = partial(
            figures.roles, findings
        )
    if findings.response is not None:
        chosen["The response curve"] = partial(figures.response, findings)
    if history is not None:
        chosen["The terms of the training loss"] = partial(figures.history, history)
    images = []
    for description, draw in chosen.items():
        figure, picture = Figure(figsize=(5.6, 3.8), layout="constrained"), io.BytesIO()
        draw(figure.subplots())
        figure.savefig(picture, format="png", dpi=130)
        encoded = base64.b64encode(picture.getvalue()).decode()
        images.append(f'<img alt="{description}" src="data:image/png;base64,{encoded}">')
    return "\n".join(images)


def _call(question: Question, function: str, options: Mapping[str, Any]) -> str:
    arguments = {
        "treatment": question.schema.treatment.name,
        "outcome": question.schema.outcome.name,
        "covariates": list(question.covariates),
        "instruments": list(question.names(question.instruments)),
        "controls": list(question.names(question.controls)),
        "candidates": list(question.names(question.candidates)),
        "priors": question.priors if question.priors.changes else None,
        "cluster": list(question.grouping.cluster),
        "weights": question.grouping.weights,
        "absorb": list(question.grouping.absorb),
        "counts": [column.name for column in question.schema.covariates if column.counted],
        "missing": dict(question.schema.missing) or None,
        **options,
    }
    given = "".join(f"    {k}={v!r},\n" for k, v in arguments.items() if v not in (None, [], ()))
    return f"{function}(\n    frame,\n{given})"


def _table(rows: Sequence[Sequence[str]], header: bool = True) -> str:
    def lines() -> Iterator[str]:
        for number, row in enumerate(rows):
            tag = "th" if header and not number else "td"
            yield "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row) + "</tr>\n"

    return f"<table>\n{''.join(lines())}</table>\n" if rows else ""


def _bullets(items: Iterable[str]) -> str:
    lines = "".join(f"<li>{_text(item)}</li>\n" for item in items)
    return lines and f"<ul>\n{lines}</ul>"


def _text(text: str) -> str:
    # Notebooks typeset anything between two dollar signs, unless each has an element of its own.
    return escape(text).replace("$", "<span>$</span>")
