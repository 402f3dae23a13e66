"""Choosing a device, with cards that are only described."""

import pytest
import torch

from pyro_cocoiv import InputError, compare
from pyro_cocoiv.api import comparison
from pyro_cocoiv.support import archive
from pyro_cocoiv.training.devices import resolve_device


def describe_cards(monkeypatch, built, *capabilities):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)


@pytest.mark.parametrize(
    ("built", "capabilities", "expected"),
    [
        ("sm_75 sm_80 sm_120 compute_120", [(7, 0)], "cpu"),
        ("sm_75 sm_80", [(8, 9)], "cuda"),
        ("sm_75 sm_80", [(9, 0)], "cpu"),
        ("sm_80 compute_80", [(12, 0)], "cuda"),
        ("sm_100a", [(10, 3)], "cpu"),
        ("sm_75 sm_80", [(6, 0), (8, 0)], "cuda:1"),
    ],
)
def test_auto_takes_only_a_card_that_torch_has_kernels_for(
    monkeypatch, built, capabilities, expected
):
    describe_cards(monkeypatch, built, *capabilities)
    assert resolve_device("auto") == torch.device(expected)


def test_a_card_that_is_asked_for_and_has_no_kernels_is_refused(monkeypatch):
    describe_cards(monkeypatch, "sm_80", (7, 0))
    with pytest.raises(InputError, match="no kernels"):
        resolve_device("cuda")


def test_compare_opens_no_process_for_each_core_on_a_card(monkeypatch, mixed_table):
    def run_jobs(jobs, processes, scheduler):
        raise RuntimeError(f"{processes} process")

    describe_cards(monkeypatch, "sm_80", (8, 0))
    monkeypatch.setattr(comparison, "run_jobs", run_jobs)
    with pytest.raises(RuntimeError, match=r"^1 process"):
        compare(mixed_table, "x", "y")


def test_a_cpu_fit_ignores_another_default_device(quick, mixed_table):
    def answers():
        fit = quick(epochs=1).fit(mixed_table, "x", "y", instruments="offer")
        return fit.history["loss"].sum(), fit.score(draws=25, max_rows=20).tolist()

    expected = answers()
    with torch.device("meta"):
        assert answers() == expected


def test_a_checkpoint_from_another_device_says_so(quick, mixed_table, tmp_path):
    path, estimator = tmp_path / "state", quick(epochs=1)
    estimator.fit(mixed_table, "x", "y", checkpoint=path)
    with archive.opened(path, "checkpoint", 5) as (_, stored):
        content = archive.as_tensors(stored)
    archive.write(path, "checkpoint", 5, {**content, "device": "cuda"})
    with pytest.raises(InputError, match="written on the device 'cuda'"):
        estimator.fit(mixed_table, "x", "y", checkpoint=path)
