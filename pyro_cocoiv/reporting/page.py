"""The findings as HTML: a fragment for notebooks, and a self-contained page."""

import base64
import io
import platform
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from importlib.metadata import version
from itertools import chain, repeat
from math import isfinite
from typing import Any

import pandas as pd

from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.reporting import exhibits, notes
from pyro_cocoiv.reporting.layout import html_list, html_table, html_text
from pyro_cocoiv.reporting.summary import Account

_PACKAGES = ("pyro_cocoiv", "pyro-ppl", "torch", "numpy", "pandas", "linearmodels")
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: white;
       max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem 1.25rem .25rem 0; border-bottom: 1px solid #e1e4e8;
         vertical-align: top }
.grid { overflow-x: auto }
.grid th, .grid td { white-space: nowrap }
.pairs td:first-child { color: #57606a; width: 40%; overflow-wrap: normal }
.key { color: #57606a; font-size: .9rem }
img { width: 25rem; max-width: 100% }
img.wide { width: 100% }
pre { background: #f4f5f7; padding: .75rem; white-space: pre-wrap }
@media (max-width: 30rem) { table { font-size: .8rem } th, td { padding-right: .6rem } }
.verdict { padding: .75rem 1rem; border-left: 4px solid #d9822b; background: #fdf3e7 }
.identified { border-color: #1f6fb2; background: #eaf2fa }
"""


def fragment(findings: Findings, pictures: Sequence[str] = (), level: int = 3) -> str:
    """The summary's parts and, beside each treatment's ``pictures``, the report's own tables."""

    def section(title: str, body: str) -> str:
        return f"<h{level + 1}>{html_text(title)}</h{level + 1}>\n{body}" if body else ""

    def paragraph(text: str, kind: str = "") -> str:
        return text and f'<p class="{kind}">{html_text(text)}</p>\n'

    def shown(exhibit: exhibits.Exhibit) -> str:
        return section(exhibit.title, html_table(exhibit.rows) + paragraph(exhibit.key, "key"))

    parts = []
    for part, plots in zip(findings.by_treatment, chain(pictures, repeat("")), strict=False):
        account = Account(part)
        parts += [
            f"<h{level}>{html_text(account.title)}</h{level}>\n",
            paragraph(account.verdict, f"verdict {account.effect.verdict}"),
            paragraph(account.revision, "verdict"),
            *map(paragraph, (account.meaning, account.shape, account.hinge)),
            html_table(list(account.numbers()), header=False),
            paragraph(account.key if part is findings else "", "key"),
            section("Plots", plots),
            section("Beyond textbook 2SLS", html_list(account.additions())),
            *map(shown, exhibits.about_the_effect(part)),
            *map(shown, exhibits.in_report(part) if plots else ()),
        ]
    parts += [
        shown(exhibits.about_the_columns(findings)),
        section("Data", html_list(notes.about_the_data(findings))),
        section("The answer assumes that", html_list(notes.assumptions(findings))),
    ]
    return "".join(parts)


def whole(findings: Findings, code: str, history: pd.DataFrame | None = None) -> str:
    """A page that loads nothing and runs no script. ``code`` repeats the run."""
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    pictures = [_pictures(findings, history), *(_pictures(part, None) for part in findings.others)]
    code += '.report(path, using="linear")' * findings.textbook
    title = "; ".join(Account(part).title for part in findings.by_treatment)
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
<body>
{fragment(findings, pictures, level=1)}
<h2>To repeat the run</h2>
<pre>{escape(code)}</pre>
<p class="key">Python {platform.python_version()}, {versions}.</p>
</body>
</html>
"""


def _pictures(findings: Findings, history: pd.DataFrame | None) -> str:
    """The plots that suit these findings, as inline images."""
    from matplotlib.figure import Figure

    from pyro_cocoiv.reporting import figures, latent_figure

    chosen: dict[str, Callable[[Any], object]] = {
        "The effect beside its rivals and OLS": partial(figures.effect, findings)
    }
    if findings.details is not None and all(map(isfinite, findings.effect.interval)):
        chosen["The effect's density"] = partial(figures.density, findings, findings.details.draws)
    if findings.roles["instrument_probability"].notna().all():
        chosen["The probabilities of being an instrument"] = partial(figures.roles, findings)
    if findings.response is not None:
        chosen["The response curve"] = partial(figures.response, findings)
    if (by := findings.response_by) is not None:
        chosen[f"The response by {by.index.names[0]}"] = partial(figures.response_by, findings, by)
    for table in findings.groups:
        chosen[f"The effect by {table.index.name}"] = partial(figures.groups, findings, table)
    if history is not None:
        chosen["The parts of the training loss"] = partial(figures.history, history)
    images = []
    for description, draw in chosen.items():
        draw((figure := Figure(figsize=(5.6, 3.8), layout="constrained")).subplots())
        images.append(_image(figure, description))
    if findings.latents is not None:
        figure = latent_figure.draw(findings, Figure)
        images.append(_image(figure, "Each latent's loadings, distribution and effect", "wide"))
    return "\n".join(images)


def _image(figure: Any, description: str, kind: str = "") -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<img class="{kind}" alt="{escape(description)}" src="{source}">'
