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


def write_stand_ins(folder, rows=600):
    """Random tables with the columns of the two that one notebook takes by path."""
    rng, studies = np.random.default_rng(0), folder / "studies"
    studies.mkdir()
    size, judge = rng.integers(20, 160, rows), rng.integers(20, size=rows)
    rule, (u, w, e) = size / ((size - 1) // 40 + 1), rng.normal(size=(3, rows))
    classes = {"c_size": size, "rule": rule, "classize": rule + 3 * u, "avgverb": u + e}
    classes |= {"tipuach": w, "schlcode": np.arange(rows) // 2}
    firms = {"examiner": judge, "dallowed": 1 * (u < judge / 10 - 1), "ln_appl": u + e}
    firms |= {"ln_vc_rounds": w, "cell": np.arange(rows) % 5}
    for name, columns in {"maimonides": classes, "patent_examiners": firms}.items():
        pd.DataFrame(columns).to_csv(studies / f"{name}.csv.gz", index=False)
    return folder


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    monkeypatch.setenv("COCOIV_DATA", str(write_stand_ins(tmp_path)))
    for sizes in (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())):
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
