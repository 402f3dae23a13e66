import subprocess
import sys

import pandas as pd
import pytest

from pyro_cocoiv import InputError, plots, screen


@pytest.mark.parametrize("declared", [{}, {"instruments": ["offer"], "absorb": "region"}])
def test_it_gives_a_fits_roles_and_its_estimate_from_fixed_terms(quick, mixed_table, declared):
    fit = quick(seed=4).fit(mixed_table, "x", "y", **declared)
    screening = screen(mixed_table, "x", "y", seed=4, **declared)
    pd.testing.assert_frame_equal(screening.roles, fit.roles)
    found, expected = screening.effect(), fit.effect(using="terms")
    assert (found.verdict, found.instruments) == (expected.verdict, expected.instruments)
    assert found.conditional_interval == pytest.approx(expected.conditional_interval, rel=1e-9)
    assert f"{found.estimate:.4g}" in screening.summary()
    assert plots.effect(screening).get_xlabel() == "effect of x on y"
    with pytest.raises(InputError, match="trains no networks"):
        screening.effect(using="z")


def test_the_command_imports_no_torch(mixed_table, tmp_path):
    mixed_table.to_csv(tmp_path / "table.csv", index=False)
    script = "import sys; from pyro_cocoiv.cli import main; main(); print('torch' in sys.modules)"
    options = ["table.csv", "--treatment", "x", "--outcome", "y", "--report", "out.html"]
    command = [sys.executable, "-c", script, "screen", *options]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.startswith("Effect of x on y")
    assert printed.endswith("False\n")
    assert "<pre>screen(" in (tmp_path / "out.html").read_text()


def test_a_plain_screening_imports_no_distributions(mixed_table, tmp_path):
    mixed_table.to_csv(tmp_path / "table.csv", index=False)
    script = "import sys, pyro_cocoiv.cli as cli; cli.main(); print('scipy.stats' in sys.modules)"
    options = ["screen", "table.csv", "--treatment", "x", "--outcome", "y"]
    printed = subprocess.check_output([sys.executable, "-c", script, *options], cwd=tmp_path)
    assert printed.split()[-1] == b"False"


def test_the_public_modules_need_no_import_of_their_own():
    script = "import pyro_cocoiv as p; print(p.datasets.strong(50).frame.shape[0], p.plots.effect)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith("50 <function effect")
