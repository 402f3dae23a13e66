"""Run an outcome program at given latents: once, or for many draws at a time."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.training.ensemble import VMAP_REFUSAL
from pyro_cocoiv.training.isolation import isolated

Sites = dict[str, Tensor]

# Enough that Pyro's own cost for a run is the smaller part, and few enough to stay in the cache.
_BATCH_CELLS = 200_000


@contextmanager
def in_double(seed: int) -> Iterator[None]:
    """Seeded, on the CPU and in double precision, which curvature by differences needs."""
    with isolated(seed, torch.device("cpu")), warnings.catch_warnings():
        # For an operation such as log_ndtr, vmap loops, and says so.
        warnings.filterwarnings("ignore", "There is a performance drop")
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(before)


def traced(model: Any, rows: Observations, latents: Mapping[str, Tensor]) -> Any:
    """The trace of ``model(rows)``, with these values at its latents."""
    return poutine.trace(poutine.condition(model, dict(latents))).get_trace(rows)


def has_rows(site: Any, rows: Observations) -> bool:
    """Whether a site has a distribution for each row."""
    return tuple(site["fn"].batch_shape[-1:]) == (len(rows),)


def is_derived(site: Any) -> bool:
    """Whether a site is ``pyro.deterministic``."""
    return bool(site["infer"].get("_deterministic"))


def mapped(function: Callable[[Sites], Sites], draws: Sites) -> Sites:
    """``function`` of each draw, stacked: all at once, unless the model does not allow that."""
    if len(next(iter(draws.values()))) > 1:
        try:
            return torch.vmap(function, randomness="different")(draws)
        except RuntimeError as error:
            if not VMAP_REFUSAL.search(str(error)):
                raise
    each = [
        function(dict(zip(draws, draw, strict=True))) for draw in zip(*draws.values(), strict=True)
    ]
    return {name: torch.stack([sites[name] for sites in each]) for name in each[0]}


def batches(draws: Sites, cells: int) -> Iterator[Sites]:
    """Copies of a few draws at a time, for a program that works on so many ``cells`` for each."""
    size = _BATCH_CELLS // cells + 1
    for start in range(0, len(next(iter(draws.values()))), size):
        yield {name: values[start : start + size].clone() for name, values in draws.items()}


def over_draws(function: Callable[[Sites], Sites], draws: Sites, cells: int) -> Sites:
    """:func:`mapped`, in :func:`batches`."""
    return over_batches(partial(mapped, function), draws, cells)


def over_batches(function: Callable[[Sites], Sites], draws: Sites, cells: int) -> Sites:
    """``function`` of each of the :func:`batches`, joined along the draws."""
    count, done, results = len(next(iter(draws.values()))), 0, dict[str, Tensor]()
    for batch in batches(draws, cells):
        size = len(next(iter(batch.values())))
        # Results that were kept apart would pin the heap between each batch's large temporaries.
        for name, part in function(batch).items():
            if name not in results:
                results[name] = part.new_empty(count, *part.shape[1:])
            results[name][done : done + size] = part
        done += size
    return results
