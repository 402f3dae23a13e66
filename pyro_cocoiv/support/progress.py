"""A line on standard error for work that turns out to be long, and has no steps to count."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

PATIENCE = 3.0

_Method = TypeVar("_Method", bound=Callable[..., Any])
_showing = threading.Lock()


@contextmanager
def working(task: str, shown: bool) -> Iterator[None]:
    """After ``PATIENCE`` seconds, name the task and its time so far. An outer task has the line."""
    if not shown or not _showing.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    clock = threading.Thread(target=_tick, args=(task, done), daemon=True)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()
        _showing.release()


def reported(task: str) -> Callable[[_Method], _Method]:
    """:func:`working` around a method, if its object's ``progress`` is set."""

    def decorate(method: _Method) -> _Method:
        @wraps(method)
        def run(self: Any, *args: Any, **kwargs: Any) -> Any:
            with working(task, self.progress):
                return method(self, *args, **kwargs)

        return cast(_Method, run)

    return decorate


def _tick(task: str, done: threading.Event) -> None:
    if done.wait(PATIENCE):
        return
    from tqdm import tqdm

    layout = "{desc}: {n:.0f} s"
    with tqdm(desc=task, initial=PATIENCE, bar_format=layout, leave=False) as line:
        while not done.wait(1.0):
            line.update()
