import io
import json
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pyro_cocoiv import InputError, load
from pyro_cocoiv.support import archive

OLD = Path(__file__).with_name("released") / "version_2_rivals.cocoiv"


@pytest.fixture(params=["bare", "with rows", "version 2"])
def path(request, strong_fit, tmp_path):
    if request.param == "version 2":
        return Path(shutil.copy(OLD, tmp_path / "fit"))
    strong_fit.save(tmp_path / "fit", rows=request.param == "with rows")
    return tmp_path / "fit"


def members_of(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)


def rewrite_manifest(path, **changes):
    members = members_of(path)
    members["manifest.json"] = json.dumps({**json.loads(members["manifest.json"]), **changes})
    write_members(path, members)


DAMAGE = {
    "is damaged": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "not a saved fit": lambda path: path.write_text("x,y\n1,2\n"),
    "format version 99.*Upgrade": lambda path: rewrite_manifest(path, version=99),
    "or is damaged": lambda path: rewrite_manifest(path, content={"object": ["Popen", {}]}),
    "holds a pyro_cocoiv checkpoint": lambda path: archive.write(path, "checkpoint", 1, {}),
    "No such file": Path.unlink,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_bad_files_get_a_clear_error(path, message):
    DAMAGE[message](path)
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.filterwarnings("ignore:These are the findings")
def test_a_flipped_byte_is_refused_or_harmless(path):
    whole, expected, refused = path.read_bytes(), load(path).to_dict(), 0
    rng = np.random.default_rng(0)
    # The directory at the end holds the flags and methods that zipfile does not implement.
    for place in [*rng.integers(len(whole), size=10), *(-1 - rng.integers(500, size=15))]:
        damaged = bytearray(whole)
        damaged[place] ^= 0xFF
        path.write_bytes(damaged)
        try:
            assert load(path).to_dict() == expected
        except InputError:
            refused += 1
    assert refused >= 10


def test_a_swollen_array_is_refused_before_it_is_read(path):
    members, zeros = members_of(path), io.BytesIO()
    np.save(zeros, np.zeros(2**22))
    count = len(members) - 1
    for number in {*range(6), *range(6, count, count // 6), count - 1, count}:
        write_members(path, {**members, f"{number}.npy": zeros.getvalue()})
        tracemalloc.start()
        with pytest.raises(InputError, match="damaged"):
            load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**24
