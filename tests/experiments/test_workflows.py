from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from experiments import compare_guides

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[2] / "experiments").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    (sizes,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    sizes.source = "ROWS, EPOCHS, DRAWS = 1500, 1, 25"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[-1].output_type == "execute_result"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebooks_are_stored_with_clean_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [own for cell in cells for own in cell.outputs]
    assert outputs
    assert not [own for own in outputs if own.get("name") == "stderr" or "traceback" in own]


def test_compare_guides_writes_a_table_and_a_figure(tmp_path):
    sizes = ["--seeds", "1", "--rows", "1500", "--epochs", "1", "--jobs", "1"]
    compare_guides.main([*sizes, "--results", str(tmp_path)])
    table = pd.read_csv(tmp_path / "guides.csv")
    assert list(table["guide"]) == [guide.__name__ for guide in compare_guides.GUIDES]
    assert table["failure"].isna().all()
    assert (tmp_path / "guides.png").read_bytes().startswith(b"\x89PNG")
