"""Answers that must not move unless the changelog says that they do.

After such a change, record them again with ``python tests/test_golden.py``.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from pyro_cocoiv import CoCoIV, datasets

GOLDEN = Path(__file__).with_name("golden.json")
SHORT = {"epochs": 3, "epoch_steps": 8, "draws": 4, "progress": False, "device": "cpu"}


def grouped(truth):
    rng, rows = np.random.default_rng(0), len(truth.frame)
    return truth.frame.assign(
        village=np.arange(rows) // 10, year=rng.integers(4, size=rows), w=rng.uniform(0.5, 2, rows)
    )


def fitted(case):
    strong, default = datasets.strong(1500, seed=300), CoCoIV(**SHORT)
    declared = {"instruments": strong.instruments}
    design = {"cluster": "village", "absorb": ["year"], "weights": "w"}
    curved = datasets.paper(2000, seed=203, response="nonlinear")
    paper = CoCoIV.paper(pretrain_epochs=2, epochs=3, hidden=16, progress=False, device="cpu")
    estimator, frame, columns = {
        "default": (default, strong.frame, {}),
        "binary": (default, datasets.strong(1500, seed=301, treatment="binary").frame, {}),
        "rivals": (default, datasets.one_vs_proxies(1000, seed=240).frame, {}),
        "none": (default, datasets.none(2000, seed=203).frame, {}),
        "declared": (default, strong.frame, declared),
        "weak": (default, datasets.load_card().rename(columns={"educ": "x", "lwage": "y"}),
                 {"instruments": ["nearc4"]}),
        "clustered and absorbed": (default, grouped(strong), design),
        "declared, clustered and absorbed": (default, grouped(strong), declared | design),
        "curved": (default, curved.frame, {}),
        "declared and curved": (default, curved.frame, {"instruments": curved.instruments}),
        "paper": (paper, strong.frame, {}),
    }[case]  # fmt: skip
    return estimator.fit(frame, "x", "y", **columns)


def answer(fit):
    found = fit.to_dict()
    numbers = [found["estimate"], found["std_error"], *found["interval"]]
    numbers += found["conditional_interval"] or []
    if found["estimate"] is not None:
        numbers += [fit.effect(name).estimate for name in ("gmm", "kernel_iv")]
        numbers += list(fit.response([0, 1]).to_numpy().ravel())
    return {
        "words": {key: found[key] for key in ("verdict", "instruments", "role", "curved")},
        "numbers": [*numbers, *found["instrument_probability"].values()],
    }


@pytest.mark.parametrize(("case", "expected"), json.loads(GOLDEN.read_text()).items())
def test_the_answer_is_the_recorded_one(case, expected):
    found = answer(fitted(case))
    assert found["words"] == expected["words"]
    # The networks train in single precision, whose rounding differs between processors.
    numbers = (np.array(own["numbers"], dtype=float) for own in (found, expected))
    np.testing.assert_allclose(*numbers, rtol=1e-3, atol=1e-5)


if __name__ == "__main__":
    answers = {case: answer(fitted(case)) for case in json.loads(GOLDEN.read_text())}
    lines = [f"{json.dumps(case)}: {json.dumps(found)}" for case, found in answers.items()]
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
