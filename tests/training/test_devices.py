"""Choosing a device, with cards that are only described."""

import pytest
import torch

from pyro_cocoiv import InputError, compare
from pyro_cocoiv.api import comparison
from pyro_cocoiv.support import archive
from pyro_cocoiv.training.devices import resolve_device


def describe_cards(monkeypatch, *works):
    ones = torch.ones

    def on_a_card(*shape, device=None, **options):
        card = torch.device(device or "cpu")
        if card.type == "cuda" and not works[card.index]:
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return ones(*shape, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
    monkeypatch.setattr(torch, "ones", on_a_card)


@pytest.mark.parametrize(
    ("works", "expected"), [([False], "cpu"), ([True], "cuda"), ([False, True], "cuda:1")]
)
def test_auto_takes_only_a_card_that_runs_a_kernel(monkeypatch, works, expected):
    describe_cards(monkeypatch, *works)
    assert resolve_device("auto") == torch.device(expected)


def test_a_card_that_is_asked_for_and_runs_no_kernel_is_refused(monkeypatch):
    describe_cards(monkeypatch, False)
    with pytest.raises(InputError, match="cannot run on the card"):
        resolve_device("cuda")


def test_compare_opens_no_process_for_each_core_on_a_card(monkeypatch, mixed_table):
    def run_jobs(jobs, processes, scheduler):
        raise RuntimeError(f"{processes} process")

    describe_cards(monkeypatch, True)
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
