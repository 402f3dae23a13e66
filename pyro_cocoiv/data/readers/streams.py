"""Open a file that may be compressed, and refuse one that is too large before it fills memory."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from pyro_cocoiv.data.limits import MAX_BYTES, MAX_LINE, MAX_ROWS, refuse_over
from pyro_cocoiv.errors import InputError

_BLOCK = 1 << 19
# For titles, the header and empty rows.
_OTHER_LINES = 1000
_SIGNATURES = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zXZ": ".xz"}


def _unzipped(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it, and name one of them.")
        return archive.open(names[0])


def _from_zstandard(path: Path) -> IO[bytes]:
    import pyarrow

    return pyarrow.input_stream(path, "zstd")


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _unzipped,
    ".zst": _from_zstandard,
}


def open_bytes(path: Path) -> IO[bytes]:
    """The file's content, unpacked as its extension says."""
    unpack = UNPACKERS.get(path.suffix.lower())
    return unpack(path) if unpack else path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    """The file's content as text, without a byte-order mark."""
    marked = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), marked)


def not_text(path: Path, encoding: str, sample: bytes) -> InputError:
    """The error for bytes that are not text. It blames the encoding only if another may help."""
    wide = (
        sample.startswith((b"\xff\xfe", b"\xfe\xff")) or 0.45 < sample.count(0) / len(sample) < 0.55
    )
    if wide or min(sample) > 8:
        return InputError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16."
        )
    return InputError(
        f"Cannot read {path}: it is not text, since it holds control characters such as NUL. "
        "Parquet, Feather, Stata, SPSS, SAS, R and Excel files need their own extension, and must "
        "be unpacked first."
    )


def count_lines(path: Path, encoding: str) -> int:
    """The number of lines. It stops at the first limit that the text passes."""
    lines = size = run = 0
    with open_text(path, encoding) as file:
        while block := file.read(_BLOCK):
            if "\0" in block:
                raise not_text(path, encoding, block.encode())
            ends = block.count("\n")
            lines, size, run = lines + ends, size + len(block), 0 if ends else run + len(block)
            if lines > MAX_ROWS + _OTHER_LINES:
                refuse_over(path, lines, MAX_ROWS, "rows")
            refuse_over(path, size, MAX_BYTES, "bytes")
            refuse_over(path, run, MAX_LINE, "characters in one line")
    return lines


def refuse_swollen(path: Path) -> None:
    """Refuse a file whose content, under whichever compression R chose, is past the limit."""
    with path.open("rb") as file:
        head = file.read(6)
    suffix = next((own for start, own in _SIGNATURES.items() if head.startswith(start)), None)
    size = 0
    with UNPACKERS[suffix](path) if suffix else path.open("rb") as file:
        while block := file.read(_BLOCK):
            refuse_over(path, size := size + len(block), MAX_BYTES, "bytes")
