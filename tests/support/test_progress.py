import threading

import pytest

from pyro_cocoiv import load, read_table, screen
from pyro_cocoiv.support import progress


@pytest.fixture
def every_task_is_long(monkeypatch):
    """Tasks are shown at once, and the list of those shown is returned."""
    shown = []
    monkeypatch.setattr(progress, "_tick", lambda task, done: shown.append(task))
    return shown


def test_a_long_task_is_named_on_standard_error_and_a_short_one_is_not(capsys):
    class EndsLate(threading.Event):
        def wait(self, timeout=None):
            return timeout != progress.PATIENCE

    progress._tick("Reading", EndsLate())
    assert "Reading: 3 s" in capsys.readouterr().err
    with progress.working("Reading", shown=True):
        pass
    assert capsys.readouterr() == ("", "")


def test_only_the_outer_task_is_shown_and_an_error_frees_the_line(every_task_is_long):
    with pytest.raises(KeyError), progress.working("outer", True), progress.working("inner", True):
        raise KeyError
    with progress.working("next", True):
        pass
    assert every_task_is_long == ["outer", "next"]


def test_the_switch_reaches_what_is_worked_out_later(every_task_is_long, mixed_table):
    screen(mixed_table, "x", "y", progress=False).summary()
    assert every_task_is_long == []
    screen(mixed_table, "x", "y").effect("gmm")
    assert every_task_is_long == ["Reading the columns", "Estimating", "Estimating"]


@pytest.mark.parametrize("shown", [False, True])
def test_reading_a_table_and_opening_a_fit_are_named(
    every_task_is_long, shown, quick, mixed_table, tmp_path
):
    mixed_table.to_csv(tmp_path / "table.csv", index=False)
    quick(epochs=1).fit(mixed_table, "x", "y").save(tmp_path / "fit", rows=True)
    read_table(tmp_path / "table.csv", progress=shown)
    load(tmp_path / "fit", progress=shown).effect("gmm")
    assert every_task_is_long == ["Reading the file", "Opening the fit", "Estimating"] * shown
