"""Writing a file so that a failure leaves the earlier one whole."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pyro_cocoiv.errors import InputError

FilePath = str | os.PathLike[str]


def require_writable(path: FilePath) -> None:
    """Refuse a path that cannot be written, before any work is spent on it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    try:
        # Not tempfile, which on Windows retries a forbidden folder without end.
        probe = _fragment(target, uuid.uuid4().hex)
        probe.touch(exist_ok=False)
        probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """A temporary file that replaces ``path`` once it is complete and on disk."""
    require_writable(path)
    target = Path(path).resolve()
    # A killed save leaves its fragment, which may hold rows.
    for stale in target.parent.glob(_fragment(target, "*").name):
        with suppress(OSError):
            stale.unlink()
    partial = _fragment(target, uuid.uuid4().hex)
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _fragment(target: Path, tag: str) -> Path:
    """Named for its target, in a way that no length or character of that name can upset."""
    owner = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.with_name(f".{owner}.{tag}.partial")
