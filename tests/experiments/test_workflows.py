from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from experiments import compare_guides
from pyro_cocoiv import ImageGuide

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[2] / "experiments").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    (sizes,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    sizes.source = "ROWS, EPOCHS, DRAWS = 1500, 1, 25"
    sizes.source += "; from pyro_cocoiv.outcomes.inference import guided; guided._STEPS = 20"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[-1].output_type == "execute_result"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_are_stored_with_clean_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [own for cell in cells for own in cell.outputs]
    assert outputs
    assert not [own for own in outputs if own.get("name") == "stderr" or "traceback" in own]


def test_compare_guides_writes_a_table_for_each_problem(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageGuide, "steps", 5)
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.guided._STEPS", 5)
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.sampling._DEPTH", {"auto": 1, "nuts": 1})
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.variational._RATES", np.full(4, 0.5))
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.nested._AXES", 0)
    sizes = ["--seeds", "1", "--rows", "1200", "--epochs", "1", "--jobs", "1"]
    compare_guides.main([*sizes, "--results", str(tmp_path)])
    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "guides").iterdir()}
    assert {name: len(table) for name, table in tables.items()} == {
        "images": 2,
        "hierarchy": 6,
        "plain": 4,
    }
    assert all(table["failure"].isna().all() for table in tables.values())
