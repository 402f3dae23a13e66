import errno
import json
import subprocess
import sys
import zipfile
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from models.student_t import StudentTModel
from pyro_cocoiv import CoCoIV, InputError, Model, datasets, load, outcomes
from pyro_cocoiv.storage import fits, keys
from pyro_cocoiv.training import checkpoint
from pyro_cocoiv.training.loop import Training

HERE = Path(__file__).parent


def new_rows(frame):
    new = frame.head(30).copy()
    new[new.select_dtypes("float").columns] += 0.01
    return new


def without_rows(fit, frame):
    return {
        "summary": (fit.to_dict(), fit.summary(), repr(fit), fit.effect()),
        "history": fit.history.reset_index().to_dict(),
        "tables": [table.to_csv() for table in (fit.roles, fit.comparisons, fit.sensitivity())],
        "instruments": fit.instruments(new_rows(frame)).to_numpy().tolist(),
        "encoded": fit.study.schema.encode(frame.head(3)).tobytes(),
        "simulated": fit.simulate(20, seed=3).to_csv(),
    }


def everything(fit, frame):
    return without_rows(fit, frame) | {
        "own instruments": fit.instruments(frame.head(30)).to_numpy().tolist(),
        "others": [fit.effect("gmm"), fit.effect(using="z"), fit.response([0, 1]).to_csv()],
        "z": fit.to_arviz(draws=2, max_rows=10).posterior["z"].values.tolist(),
    }


@pytest.mark.parametrize("case", ["mixed", "grouped", "curved", "paper"])
def test_a_loaded_fit_is_the_same_fit(quick, mixed_table, tmp_path, monkeypatch, case):
    curved = datasets.paper(2000, seed=203, response="nonlinear").frame
    frame, columns = curved if case == "curved" else mixed_table, {}
    if case == "grouped":
        frame = frame.assign(g=frame.index // 10, w=frame.index % 4)
        columns = {"cluster": "g", "weights": "w", "absorb": "region"}
    frame.index = pd.date_range("2024-01-01", periods=len(frame))
    frame = frame.rename(columns={"income": 7, "age": ("a", 1)})
    paper = CoCoIV.paper(pretrain_epochs=1, epochs=1, progress=False, device="cpu")
    fit = (paper if case == "paper" else quick()).fit(frame, "x", "y", **columns)
    fit.save(tmp_path / "bare")
    fit.save(tmp_path / "whole", rows=True)
    monkeypatch.delattr(Training, "run")

    bare = load(tmp_path / "bare")
    assert without_rows(bare, frame) == without_rows(fit, frame)
    assert bare.to_dict()["curved"] == (case == "curved")
    for number, own in enumerate((fit, bare)):
        own.report(tmp_path / f"{number}.html")
    assert (tmp_path / "0.html").read_text() == (tmp_path / "1.html").read_text()
    bare.save(tmp_path / "bare")
    for loaded in (load(tmp_path / "whole"), load(tmp_path / "bare", frame=frame)):
        assert everything(loaded, frame) == everything(fit, frame)


def test_a_file_with_no_table_model_learns_one_from_the_frame(quick, mixed_table, tmp_path):
    fit = quick().fit(mixed_table.assign(constant="same"), "x", "y", instruments="offer")
    fits.save(tmp_path / "fit", fit._record, rows=False)
    loaded = load(tmp_path / "fit", frame=mixed_table.assign(constant="same"))
    pd.testing.assert_frame_equal(loaded.simulate(50), fit.simulate(50))


class TestWithoutRows:
    @pytest.fixture
    def path(self, strong_fit, tmp_path):
        strong_fit.save(tmp_path / "fit")
        return tmp_path / "fit"

    def test_whatever_needs_the_rows_asks_for_them(self, path, strong):
        fit, covariates = load(path), strong.frame.drop(columns=["x", "y"])
        for ask in (
            lambda: fit.effect("gmm"),
            lambda: fit.effect(using="terms"),
            lambda: fit.response([0]),
            lambda: fit.save(path, rows=True),
            lambda: fit.instruments(covariates),
            lambda: fit.instruments(strong.frame[::-1]),
            *(fit.to_arviz, fit.check, fit.score, fit.influence),
        ):
            with pytest.raises(InputError, match=r"load\(path, frame="):
                ask()

    def test_its_own_table_still_gets_out_of_fold_values(self, path, strong, strong_fit):
        expected = strong_fit.instruments(strong.frame)
        pd.testing.assert_frame_equal(load(path).instruments(strong.frame), expected)

    def test_only_the_same_rows_are_taken(self, path, strong, strong_fit, tmp_path):
        frame = strong.frame
        for message, other in {
            "1,999 usable": frame[1:],
            "their order": frame[::-1],
            "their covariates": frame.assign(d3=frame["d3"].mask(frame.index == 5, 0.0)),
            "their outcome": frame.assign(y=frame["y"].mask(frame.index == 5, 0.0)),
            "no column 'x'": frame.drop(columns="x"),
        }.items():
            with pytest.raises(InputError, match=message):
                load(path, frame=other)
        frame[frame.columns[::-1]].assign(more=1).to_csv(tmp_path / "table.csv")
        fit = load(path, frame=pd.read_csv(tmp_path / "table.csv"))
        assert fit.effect("gmm").estimate == pytest.approx(strong_fit.effect("gmm").estimate)

    def test_renaming_our_classes_breaks_no_file(self, path, strong_fit, request):
        manifest = zipfile.ZipFile(path).read("manifest.json").decode()
        classes = [
            cls for cls in vars(keys).values() if isinstance(cls, type) and is_dataclass(cls)
        ]
        assert len(classes) > 15
        for cls in classes:
            assert f'"{cls.__name__}"' not in manifest
            name, cls.__name__ = cls.__name__, "Renamed"
            request.addfinalizer(partial(setattr, cls, "__name__", name))
        assert load(path).effect() == strong_fit.effect()


@pytest.mark.parametrize("paper", [False, True])
def test_a_default_file_holds_nobodys_values(quick, tmp_path, paper):
    frame = datasets.paper(2000, seed=203, response="nonlinear").frame
    frame = frame.assign(name=[f"person-{n}" for n in frame.index], g=frame.index // 5 + 987654000)
    frame.index = "id-" + frame["name"]
    estimator = CoCoIV.paper(pretrain_epochs=1, epochs=1, progress=False) if paper else quick()
    fit = estimator.fit(frame, "x", "y", cluster="g")
    study = fit.study
    values = [frame.drop(columns="name").to_numpy(), study.d, study.x, study.y]
    private = np.sort(np.concatenate([own.ravel() for own in values]))

    def leaks(rows):
        fit.save(tmp_path / "fit", rows=rows)
        with zipfile.ZipFile(tmp_path / "fit") as file:
            text, numbers = file.read("manifest.json").decode(), []
            json.loads(text, parse_float=lambda number: numbers.append(float(number)))
            arrays = [np.load(file.open(name)) for name in file.namelist()[1:]]
        saved = np.concatenate([numbers, *(array.ravel() for array in arrays)])
        nearest = private[np.searchsorted(private, saved - 1e-12).clip(max=len(private) - 1)]
        return [
            "person-" in text or "987654" in text,
            any(study.rows in array.shape for array in arrays),
            bool((np.abs(nearest - saved) < 1e-12).any()),
        ]

    assert leaks(rows=False) == [False] * 3
    assert leaks(rows=True) == [True] * 3


@pytest.mark.parametrize("cluster", [None, "name"])
def test_a_default_file_does_not_name_the_row_that_the_answer_hangs_on(quick, tmp_path, cluster):
    z, u, noise = np.random.default_rng(0).normal(size=(3, 80))
    z[7] = 40
    frame = pd.DataFrame({"z": z, "x": u + (z == 40) * 30, "y": u + noise})
    frame.index = pd.Index([f"person-{n}" for n in frame.index], name="name")
    fit = quick().fit(frame, "x", "y", instruments="z", cluster=cluster)
    assert "person-7" in fit.summary()
    for rows in (False, True):
        fit.save(tmp_path / "fit", rows=rows)
        assert (
            "person-" in zipfile.ZipFile(tmp_path / "fit").read("manifest.json").decode()
        ) == rows
        assert ("person-7" in load(tmp_path / "fit").summary()) == rows
        assert load(tmp_path / "fit", frame=frame).summary() == fit.summary()


def test_a_default_file_does_not_name_a_large_cluster_either(quick, tmp_path):
    z, u, noise = np.random.default_rng(0).normal(size=(3, 600))
    town = np.arange(600) % 30
    frame = pd.DataFrame({"z": z, "x": z + u, "y": u + noise + 15 * z * (town == 7)})
    frame["town"] = [f"place-{n}" for n in town]
    fit = quick().fit(frame, "x", "y", instruments="z", cluster="town")
    fit.save(tmp_path / "fit")
    assert "place-" not in zipfile.ZipFile(tmp_path / "fit").read("manifest.json").decode()
    assert "place-7" in load(tmp_path / "fit", frame=frame).summary()


def test_an_outcome_models_draws_are_the_same_after_loading(quick, tmp_path):
    frame = datasets.paper(1000, seed=203, response="nonlinear").frame
    fit = quick(outcome_model=outcomes.Normal()).fit(frame, "x", "y")
    fit.save(tmp_path / "bare")
    fit.save(tmp_path / "whole", rows=True)
    assert load(tmp_path / "bare").summary() == fit.summary()
    assert fit.response([0, 1]).notna().all(axis=None)
    for loaded in (load(tmp_path / "whole"), load(tmp_path / "bare", frame=frame)):
        assert loaded.summary() == fit.summary()
        posteriors = loaded.outcome_posterior, fit.outcome_posterior
        np.testing.assert_array_equal(*(posterior.effect() for posterior in posteriors))
        np.testing.assert_allclose(*(posterior.thinned(5).predict() for posterior in posteriors))


def test_a_loaded_fit_says_when_todays_rules_give_other_findings(
    quick, strong, tmp_path, monkeypatch, recwarn
):
    strong_fit = quick().fit(strong.frame, "x", "y", instruments=strong.instruments)
    strong_fit.save(tmp_path / "fit")
    assert "Today's rules" not in load(tmp_path / "fit", frame=strong.frame).summary()
    assert not [caught for caught in recwarn if "Today's" in str(caught.message)]
    monkeypatch.setattr("pyro_cocoiv.moments.specification._CONTRADICTED", 1.0)
    with pytest.warns(UserWarning, match="Today's rules give other findings: ambiguous"):
        fit = load(tmp_path / "fit", frame=strong.frame)
    assert fit.effect() == strong_fit.effect()
    assert fit.to_dict()["today"]["verdict"] == "ambiguous"
    assert "Today's rules" in " ".join(fit.summary().split())


@pytest.mark.slow
def test_a_new_process_gets_the_same_answer_once_it_has_the_class(quick, mixed_table, tmp_path):
    fit = quick(model=StudentTModel).fit(mixed_table, "x", "y")
    fit.save(tmp_path / "fit")
    script = (
        "import sys, pyro_cocoiv\n"
        "try: pyro_cocoiv.load(sys.argv[1])\n"
        "except ValueError as error: print(error)\n"
        "import models.student_t\n"
        "print(pyro_cocoiv.load(sys.argv[1]).effect().estimate)"
    )
    command = [sys.executable, "-c", script, tmp_path / "fit"]
    refusal, estimate = subprocess.check_output(
        command, cwd=HERE.parents[1], text=True
    ).splitlines()
    assert "needs the class models.student_t.StudentTModel" in refusal
    assert float(estimate) == pytest.approx(fit.effect().estimate, rel=1e-12)
    with pytest.raises(InputError, match="StudentTModel, not Model"):
        load(tmp_path / "fit", model=Model)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "Disk full")])
@pytest.mark.parametrize("method", ["save", "report"])
def test_a_failed_write_leaves_the_earlier_file_whole(
    strong_fit, tmp_path, monkeypatch, failure, method
):
    def fail(descriptor):
        raise failure

    (tmp_path / "out").write_text("earlier")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(type(failure)):
        getattr(strong_fit, method)(tmp_path / "out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_resumed_fit_equals_an_unbroken_one(quick, mixed_table, tmp_path, monkeypatch):
    estimator, path, epochs = quick(epochs=5, epoch_steps=3, batch_size=64), tmp_path / "state", []
    expected = estimator.fit(mixed_table, "x", "y")
    run_epoch = Training._epoch

    def interrupted_once(training):
        epochs.append(len(training.records))
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        run_epoch(training)

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Training, "_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(mixed_table, "x", "y", checkpoint=path)
    resumed = estimator.fit(mixed_table, "x", "y", checkpoint=path)
    assert epochs == [0, 1, 2, 2, 3, 4]
    assert everything(resumed, mixed_table) == everything(expected, mixed_table)
    with pytest.raises(InputError, match="other data or settings"):
        estimator.fit(mixed_table[1:], "x", "y", checkpoint=path)
    with pytest.raises(InputError, match="Cannot write"):
        estimator.fit(mixed_table, "x", "y", checkpoint=tmp_path / "absent" / "state")
