import io
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pyro_cocoiv
from pyro_cocoiv import datasets
from pyro_cocoiv.cli import main
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.reporting.repeat import question_arguments


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Saves a table and runs ``cocoiv estimate`` on it, with short training."""
    short = partial(pyro_cocoiv.CoCoIV, epochs=2, epoch_steps=4)
    monkeypatch.setattr(pyro_cocoiv, "CoCoIV", short, raising=False)

    def run(frame, *options, command="estimate"):
        frame.to_csv(tmp_path / "table.csv", index=False)
        arguments = [command, str(tmp_path / "table.csv"), "--treatment", "x", "--outcome", "y"]
        return main([*arguments, *options]), *capsys.readouterr()

    return run


def test_json_is_one_object(run, mixed_table):
    mixed_table.loc[:4, "y"] = np.nan
    status, out, _ = run(mixed_table, "--json", "--controls", "age", "--seed", "3")
    result = json.loads(out)
    assert status == 0
    assert (result["verdict"], result["rows_used"], result["rows_dropped"]) == (
        "unconfirmed",
        595,
        5,
    )
    assert result["conditional_interval"][0] < 2 < result["conditional_interval"][1]
    assert (result["interval"], result["candidates"]["offer"]["rank"]) == ([None, None], 1)
    assert list(result["instrument_probability"]) == ["offer", "income", "region", "age"]
    assert result["role"]["offer"] == "instrument"


def test_no_instrument_is_an_answer_with_null_ends(run):
    frame = datasets.none(2000, seed=203).frame
    status, out, _ = run(frame.assign(x=frame["x"].to_numpy()[::-1]), "--json")
    result = json.loads(out)
    assert status == 0
    assert (result["verdict"], result["estimate"]) == ("no_instrument", None)
    assert result["interval"] == [None, None]


def test_the_summary_says_what_the_answer_rests_on(run, mixed_table):
    _, out, _ = run(mixed_table)
    for part in ("Verdict: unconfirmed", "95% interval", "First-stage F", "OLS, plain", "assumes"):
        assert part in out
    assert "Missing values in age were kept" in out


def test_bad_input_exits_with_one_message(run, mixed_table):
    status, out, err = run(mixed_table, "--covariates", "Ofer")
    assert (status, out) == (2, "")
    assert err == "cocoiv: The table has no column 'Ofer'. Did you mean 'offer'?\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pyro_cocoiv", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "estimate" in done.stdout
    assert not [name for name in ("torch", "pandas", "numpy") if name in done.stderr]


def test_it_writes_a_report_and_a_fit(run, mixed_table, tmp_path):
    options = ["--report", str(tmp_path / "out.html"), "--save", str(tmp_path / "fit"), "--json"]
    _, out, _ = run(mixed_table.assign(w=1.5), *options, "--absorb", "region", "--weights", "w")
    assert pyro_cocoiv.load(tmp_path / "fit").to_dict() == json.loads(out)
    assert "Fixed effects of region" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize("target", ["absent/out.html", "table.csv", "."])
def test_a_bad_output_path_is_reported_before_any_work(run, mixed_table, tmp_path, target):
    status, out, err = run(mixed_table.head(3), "--report", str(tmp_path / target))
    assert (status, out) == (2, "")
    assert "Cannot write" in err


def test_rows_are_saved_only_on_request(run, mixed_table, tmp_path):
    run(mixed_table, "--save", str(tmp_path / "fit"), "--save-rows")
    assert pyro_cocoiv.load(tmp_path / "fit").effect("gmm").estimate == pytest.approx(2, abs=0.2)
    assert run(mixed_table, "--save-rows")[::2] == (2, "cocoiv: --save-rows needs --save PATH.\n")


def test_screen_gives_the_librarys_answer(run, mixed_table):
    status, out, _ = run(mixed_table, "--json", "--controls", "age", command="screen")
    expected = pyro_cocoiv.screen(mixed_table, "x", "y", controls=["age"]).effect()
    assert (status, json.loads(out)["estimate"]) == (0, pytest.approx(expected.estimate))


def test_candidates_and_priors_have_flags(run, mixed_table):
    options = "--candidates offer age --prior violation=0.2 --instrument-prior age=0"
    _, out, _ = run(mixed_table, *options.split(), command="screen")
    assert "Priors(instrument={'age': 0.0}, violation=0.2)" in " ".join(out.split())
    assert "largest group of candidates" in out
    status, _, err = run(mixed_table, "--prior", "direct=0.2", command="screen")
    assert status == 2
    assert "no prior 'direct'" in err


def test_the_demo_screens_and_then_declares(run, capsys):
    assert main(["demo", "--json"]) == 0
    out, err = capsys.readouterr()
    assert "Verdict: unconfirmed" in err
    assert (json.loads(out)["verdict"], json.loads(out)["instruments"]) == ("identified", ["e401k"])


def test_missing_codes_and_two_ways_of_clustering_have_flags(run, mixed_table):
    table = mixed_table.assign(a=mixed_table.index % 40, b=mixed_table.index // 15)
    coded = table.assign(y=table["y"].mask(table.index < 9, -9), age=table["age"].fillna(999))
    options = "--json", "--instruments", "offer", "--cluster", "a", "b"
    _, out, _ = run(coded, *options, "--missing", "-9", "Age=999", command="screen")
    expected = pyro_cocoiv.screen(table[9:], "x", "y", instruments="offer", cluster=["a", "b"])
    assert json.loads(out)["interval"] == pytest.approx(expected.effect().interval)


def test_a_second_treatment_needs_declared_instruments(run, mixed_table):
    status, _, err = run(mixed_table, "--treatment", "income", command="screen")
    assert (status, "as many instruments as treatments" in err) == (2, True)


def test_treatments_time_frequency_and_exclusion_reach_the_question(run, mixed_table, monkeypatch):
    studies = []

    def screen(frame, seed, progress, using, **question):
        studies.append(prepare(frame, **question))
        raise KeyboardInterrupt

    monkeypatch.setattr(pyro_cocoiv, "screen", screen, raising=False)
    days = pd.date_range("2020-01-01", periods=len(mixed_table)).strftime("%Y-%m-%d")
    options = "--treatment Income --instruments OFFER region --time DAY --frequency Count"
    options += " --exclusion OFFER=-0.5,0.1 --missing 2"
    run(mixed_table.assign(day=days, count=2), *options.split(), command="screen")
    (study,) = studies
    arguments = question_arguments(study)
    assert (arguments["treatment"], study.rows) == ("['x', 'Income']", 2 * len(mixed_table))
    assert (arguments["time"], arguments["frequency"]) == ("'DAY'", "'Count'")
    assert study.priors.exclusion == {"OFFER": (-0.5, 0.1)}
    assert study.cluster_labels[0].startswith("2020-01-01 to 2020-02")


@pytest.mark.parametrize("text", ["offer=0.1", "0,0.1", "offer=0,1,2", "offer=a,b"])
def test_a_malformed_exclusion_shows_the_form(run, mixed_table, capsys, text):
    with pytest.raises(SystemExit):
        run(mixed_table, "--exclusion", text)
    assert "NAME=MEAN,SD" in capsys.readouterr().err


def test_a_narrow_pipe_loses_nothing(run, mixed_table, tmp_path, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    assert run(mixed_table.rename(columns={"age": "płeć"}), command="screen")[0] == 0
    assert rb"p\u0142e\u0107" in pipe.buffer.getvalue()


def test_files_are_written_before_anything_is_printed(run, mixed_table, tmp_path, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stdout", Closed())
    paths = tmp_path / "fit", tmp_path / "out.html"
    assert run(mixed_table, "--save", str(paths[0]), "--report", str(paths[1]))[0] == 0
    assert pyro_cocoiv.load(paths[0]).effect().instruments == ("offer",)
    assert "Verdict" in paths[1].read_text()


def test_outcome_models_and_a_prior_on_the_effect_have_flags(run, mixed_table):
    capped = mixed_table.assign(y=mixed_table["y"].clip(lower=0))
    options = "--json --instruments offer --outcome-model censored --lower 0 --effect-prior 2 5"
    result = json.loads(run(capped, *options.split())[1])
    assert result["outcome_model"] == "Censored(lower=0.0)"
    assert result["interval"][0] < 2 < result["interval"][1]
    assert "The answer rests on your Priors(effect=(2.0, 5.0))." in result["notes"]
    assert run(capped, "--lower", "0")[0] == 2


class TestDeclaredQuestions:
    @pytest.fixture(scope="class")
    @classmethod
    def frame(cls):
        rng = np.random.default_rng(0)
        z, z2, w, u = rng.normal(size=(4, 400))
        x, x2 = rng.normal(z + u), rng.normal(z2 - u)
        columns = {"x": x, "x2": x2, "y": rng.normal(x - 2 * x2 + w + u), "z": z, "z2": z2, "w": w}
        return pd.DataFrame(columns).assign(t=np.arange(400), count=1 + np.arange(400) % 3)

    @pytest.mark.parametrize(
        ("options", "arguments"),
        [
            ([], {}),
            (["--time", "t"], {"time": "t"}),
            (["--frequency", "count"], {"frequency": "count"}),
            (
                ["--exclusion", "z=-0.1,0.2"],
                {"priors": pyro_cocoiv.Priors(exclusion={"z": (-0.1, 0.2)})},
            ),
        ],
        ids=["plain", "time", "frequency", "exclusion"],
    )
    def test_two_treatments_get_the_librarys_answer(self, run, frame, options, arguments):
        roles = "--treatment", "x2", "--instruments", "z", "z2", "--controls", "w"
        status, out, _ = run(frame, *roles, *options, "--json", command="screen")
        question = {"instruments": ["z", "z2"], "controls": "w", **arguments}
        answer = pyro_cocoiv.screen(frame, ["x", "x2"], "y", **question)
        assert status == 0
        for name, result in json.loads(out)["treatments"].items():
            assert result["interval"] == pytest.approx(answer.effect(treatment=name).interval)

    def test_a_fit_of_two_treatments_writes_every_file(self, run, frame, tmp_path):
        roles = "--treatment", "x2", "--instruments", "z", "z2", "--controls", "w", "--by", "w"
        paths = {"table": "table.md", "report": "report.html", "save": "fit"}
        files = [f"--{flag}={tmp_path / name}" for flag, name in paths.items()]
        status, out, _ = run(frame, *roles, *files)
        assert (status, out.count("Effect by w")) == (0, 2)
        assert "x2: CoCoIV" in (tmp_path / "table.md").read_text()
        assert "Effect of x2 on y" in (tmp_path / "report.html").read_text()
        assert pyro_cocoiv.load(tmp_path / "fit").effect(treatment="x2").interval[1] < -1

    @pytest.mark.parametrize(
        ("flag", "change"), [("--time", "t = t.where(t > 0)"), ("--frequency", "t = t / 2")]
    )
    def test_a_bad_column_is_named(self, run, frame, flag, change):
        status, _, error = run(
            frame.eval(change), "--instruments", "z", flag, "t", command="screen"
        )
        assert (status, "'t'" in error) == (2, True)


@pytest.mark.parametrize("report", [False, True])
def test_a_reader_that_stops_early_is_no_error(mixed_table, tmp_path, monkeypatch, capsys, report):
    mixed_table.to_csv(path := tmp_path / "a.csv", index=False)
    command = f"screen {path} --treatment x --outcome y --table {tmp_path / 'a.md'}"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        try:
            code = main(command.split() if report else ["demo"])
        except SystemExit as stop:
            code = stop.code
    assert (code, capsys.readouterr().err, (tmp_path / "a.md").exists()) == (0, "", report)
