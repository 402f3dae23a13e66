import subprocess
import sys

from pyro_cocoiv.support.writing import write_atomically

KILLED = """
import os, sys
from pyro_cocoiv.support.writing import write_atomically
with write_atomically(sys.argv[1]) as file:
    file.write(b"rows")
    file.flush()
    os._exit(9)
"""


def test_the_next_save_removes_its_own_targets_fragment(tmp_path):
    target = tmp_path / "fit [1].cocoiv"
    for path in (target, tmp_path / "other"):
        subprocess.run([sys.executable, "-c", KILLED, path], check=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"rows"] * 2
    with write_atomically(target) as file:
        file.write(b"whole")
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == [b"rows", b"whole"]
