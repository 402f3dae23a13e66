import errno
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from models.student_t import StudentTModel
from pyro_cocoiv import CoCoIV, InputError, Model, datasets, load
from pyro_cocoiv.storage import archive
from pyro_cocoiv.training import checkpoint
from pyro_cocoiv.training.loop import Training

HERE = Path(__file__).parent


def everything(fit, frame):
    new = frame.head(30).copy()
    new[new.select_dtypes("float").columns] += 0.01
    return {
        "summary": fit.to_dict(),
        "history": fit.history.reset_index().to_dict(),
        "instruments": fit.instruments(pd.concat([frame.head(30), new])).to_numpy().tolist(),
        "z": fit.to_arviz(draws=2, max_rows=10).posterior["z"].values.tolist(),
    }


@pytest.mark.parametrize("case", ["mixed", "curved", "paper"])
def test_a_loaded_fit_is_the_same_fit(quick, mixed_table, tmp_path, monkeypatch, case):
    frame = (
        datasets.paper(2000, seed=203, response="nonlinear").frame
        if case == "curved"
        else mixed_table
    )
    frame.index = pd.date_range("2024-01-01", periods=len(frame))
    frame = frame.rename(columns={"income": 7, "age": ("a", 1)})
    paper = CoCoIV.paper(pretrain_epochs=1, epochs=1, progress=False, device="cpu")
    fit = (paper if case == "paper" else quick()).fit(frame, "x", "y")
    fit.save(tmp_path / "fit")
    monkeypatch.delattr(Training, "run")
    loaded = load(tmp_path / "fit")
    assert everything(loaded, frame) == everything(fit, frame)
    assert loaded.to_dict()["curved"] == (case == "curved")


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


def rewrite_manifest(path, **changes):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["manifest.json"] = json.dumps({**json.loads(members["manifest.json"]), **changes})
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, content)


DAMAGE = {
    "is damaged": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "not a saved fit": lambda path: path.write_text("x,y\n1,2\n"),
    "format version 99.*Upgrade": lambda path: rewrite_manifest(path, version=99),
    "damaged.*Popen": lambda path: rewrite_manifest(path, content={"object": ["Popen", {}]}),
    "holds a pyro_cocoiv checkpoint": lambda path: archive.write(path, "checkpoint", {}),
    "No such file": Path.unlink,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_bad_files_get_a_clear_error(strong_fit, tmp_path, message):
    strong_fit.save(tmp_path / "fit")
    DAMAGE[message](tmp_path / "fit")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "fit")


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
