"""The findings as HTML: a fragment for notebooks, and a self-contained page."""

import base64
import io
import platform
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from html import escape
from importlib.metadata import version
from typing import TYPE_CHECKING

from pyro_cocoiv.results.summary import Findings
from pyro_cocoiv.training.crossfit import Networks

if TYPE_CHECKING:
    from pyro_cocoiv.results.fit import Fit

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

    hidden = findings.hidden_roles()
    return "".join(
        [
            f"<h{level}>{_text(findings.title)}</h{level}>\n",
            f'<p class="verdict {findings.effect.verdict}">{_text(findings.verdict)}</p>\n',
            _table(list(findings.numbers()), header=False),
            section("Rival explanations", _table(findings.rivals())),
            section("Plots", pictures),
            section("Roles", _table(findings.shown_roles()) + (hidden and f"<p>{hidden}</p>")),
            section("Data", _bullets(findings.notes())),
            section("The answer assumes that", _bullets(findings.assumptions())),
        ]
    )


def page(findings: Findings, networks: Networks, pictures: str) -> str:
    """A whole page that loads nothing and runs no script."""
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(findings.title)}</title>
<style>{_STYLE}</style>
<body>
{fragment(findings, pictures, level=1)}
<h2>To repeat the run</h2>
<pre>{escape(_call(findings, networks))}</pre>
<p>Python {platform.python_version()}, {versions}.</p>
</body>
</html>
"""


def figures(fit: "Fit") -> str:
    """The plots that suit this fit, as inline images."""
    from matplotlib.figure import Figure

    from pyro_cocoiv import plots

    chosen = {"The effect beside its rivals and OLS": plots.effect}
    if fit.found is not None:
        chosen["Each column's probability of being an instrument"] = plots.roles
    if fit.effect().estimate is not None:
        chosen["The response curve"] = plots.response
    chosen["The terms of the training loss"] = plots.history
    images = []
    for description, plot in chosen.items():
        figure, picture = Figure(figsize=(5.6, 3.8), layout="constrained"), io.BytesIO()
        plot(fit, figure.subplots())
        figure.savefig(picture, format="png", dpi=130)
        encoded = base64.b64encode(picture.getvalue()).decode()
        images.append(f'<img alt="{description}" src="data:image/png;base64,{encoded}">')
    return "\n".join(images)


def _call(findings: Findings, networks: Networks) -> str:
    """The Python call that made the fit."""
    study, pair = findings.study, networks.pairs[0]
    arguments = {
        "treatment": study.schema.treatment.name,
        "outcome": study.schema.outcome.name,
        "covariates": list(study.covariates),
        "instruments": list(study.names(study.instruments)),
        "controls": list(study.names(study.controls)),
        **asdict(study.grouping),
    }
    given = "".join(f"    {k}={v!r},\n" for k, v in arguments.items() if v not in (None, [], ()))
    return (
        f"CoCoIV(\n    seed={networks.seed},\n    device={networks.trained_on!r},\n"
        f"    model={type(pair.model).__name__},\n    guide={type(pair.guide).__name__},\n"
        f"    settings={networks.spec.settings!r},\n).fit(\n    frame,\n{given})"
    )


def _table(rows: Sequence[Sequence[str]], header: bool = True) -> str:
    def lines() -> Iterator[str]:
        for number, row in enumerate(rows):
            tag = "th" if header and not number else "td"
            yield "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row) + "</tr>\n"

    return f"<table>\n{''.join(lines())}</table>\n" if rows else ""


def _bullets(items: Iterable[str]) -> str:
    return "<ul>\n" + "".join(f"<li>{_text(item)}</li>\n" for item in items) + "</ul>"


def _text(text: str) -> str:
    # Notebooks typeset anything between two dollar signs, unless each has an element of its own.
    return escape(text).replace("$", "<span>$</span>")
