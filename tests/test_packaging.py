import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_wheel_holds_the_package_alone_and_runs_the_demo(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "runs")
    )
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"pyro_cocoiv"}

    demo = "import pyro_cocoiv.cli as cli; print(cli.__file__); cli.main(['demo'])"
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", demo], cwd=site, env=environment, text=True
    )
    assert printed.startswith(str(site))
    assert "Effect of p401k on pira" in printed


def test_no_two_modules_define_the_same_class_or_alias():
    pattern = re.compile(r"^(?:class )?([A-Z][a-z]\w*)(?:[(:]| =)", re.MULTILINE)
    # The converter of old formats may import none of the live definitions.
    paths = (path for path in (ROOT / "pyro_cocoiv").rglob("*.py") if "legacy" not in path.parts)
    sources = (path.read_text() for path in paths)
    counts = Counter(name for source in sources for name in pattern.findall(source))
    assert counts["Model"] == 1
    assert [name for name, count in counts.items() if count > 1] == []
