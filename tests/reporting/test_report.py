import re
from html.parser import HTMLParser

import pytest

from pyro_cocoiv import CoCoIV, datasets, load


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_shows_names_as_typed(quick, mixed_table, tmp_path):
    names = {"offer": "<script>alert(1)</script>", "income": "$x^2$", "y": "</title><b>&amp;"}
    fit = quick().fit(mixed_table.rename(columns=names), "x", names["y"])
    fit.report(tmp_path / "out.html")
    whole = Page((tmp_path / "out.html").read_text())
    assert len(whole.sources) == 5  # An unbounded effect has no density to show.
    assert all(source.startswith("data:image/png") for source in whole.sources)
    for page in (whole, Page(fit._repr_html_())):
        assert page.tags.isdisjoint({"script", "b"})
        for text in (*names.values(), f"{fit.effect().estimate:.4g}", "Verdict: unconfirmed"):
            assert text in page.text


def test_the_call_on_the_page_repeats_the_run(quick, mixed_table, tmp_path):
    import pyro_cocoiv

    fit = quick(seed=5).fit(
        mixed_table, "x", "y", controls=["age"], priors=pyro_cocoiv.Priors(no_instrument=0)
    )
    fit.report(tmp_path / "out.html")
    call = Page((tmp_path / "out.html").read_text().split("<pre>")[1].split("</pre>")[0]).text
    scope = {name: getattr(pyro_cocoiv, name) for name in pyro_cocoiv.__all__}
    assert re.findall(r"(\w+)=", call) == [
        *("seed", "device", "epochs", "epoch_steps", "draws"),
        *("treatment", "outcome", "controls", "priors", "no_instrument"),
    ]
    assert eval(call, {**scope, "frame": mixed_table}).effect() == fit.effect()


def test_a_fit_saved_without_its_rows_gives_the_whole_report(quick, mixed_table, tmp_path):
    fit = quick(particles=2).fit(mixed_table, "x", "y", instruments="offer")
    fit.save(tmp_path / "fit")
    fit.report(tmp_path / "first.html")
    load(tmp_path / "fit").report(tmp_path / "second.html")
    first, second = ((tmp_path / f"{name}.html").read_text() for name in ("first", "second"))
    assert first == second
    for part in ("Candidates", "First stage", "Balance", "Sensitivity", "density", "particles=2"):
        assert part in first


@pytest.mark.parametrize("verdict", ["ambiguous", "no instrument", "unchecked"])
def test_every_verdict_has_a_report(quick, tmp_path, verdict):
    frame = datasets.rivals(2000, seed=200).frame
    if verdict == "no instrument":
        frame["x"] = frame["x"].sample(frac=1, random_state=0).to_numpy()
    paper = CoCoIV.paper(pretrain_epochs=0, epochs=1, progress=False)
    (paper if verdict == "unchecked" else quick()).fit(frame, "x", "y").report(
        tmp_path / "out.html"
    )
    text = Page((tmp_path / "out.html").read_text()).text
    assert f"Verdict: {verdict}" in text
    assert ("Rival explanations" in text) == (verdict == "ambiguous")
