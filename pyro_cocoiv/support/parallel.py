"""Run independent jobs through joblib, on local cores or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import TypeVar

from joblib import Parallel, delayed, parallel_config

from pyro_cocoiv.errors import InputError

Returned = TypeVar("Returned")


def run_jobs(
    jobs: Sequence[Callable[[], Returned]], processes: int | None, scheduler: str | None = None
) -> Iterator[tuple[int, Returned | None]]:
    """Each job's position and result, as it finishes. The result is None if it kills its process.

    After a death the unfinished jobs run one at a time, which finds the one at fault.
    ``scheduler`` is the address of a Dask scheduler.
    """
    batches, done = [list(range(len(jobs)))], set()
    with _backend(scheduler) as deaths:
        while batches:
            numbers = batches.pop()
            parallel = Parallel(processes, return_as="generator_unordered", batch_size=1)
            try:
                for number, result in parallel(delayed(_run)(n, jobs[n]) for n in numbers):
                    done.add(number)
                    yield number, result
            except deaths:
                if len(numbers) == 1:
                    yield numbers[0], None
                else:
                    batches += [[number] for number in numbers if number not in done]


@contextmanager
def _backend(scheduler: str | None) -> Iterator[type[Exception]]:
    """Select the backend, and give the error by which it reports a dead worker."""
    if scheduler is None:
        yield BrokenProcessPool
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError("A scheduler needs Dask: install pyro_cocoiv's dask extra.") from error
    try:
        client = Client(scheduler)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client, parallel_config(backend="dask"):
        yield KilledWorker


def _run(number: int, job: Callable[[], Returned]) -> tuple[int, Returned]:
    import torch
    from threadpoolctl import threadpool_limits

    # Sums come out in another order on more threads. With one, every backend agrees exactly.
    threads = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            torch.set_num_threads(1)
            return number, job()
    finally:
        torch.set_num_threads(threads)
