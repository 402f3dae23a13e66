import struct

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def trial():
    """x is 1 for the treated, and y is a whole number."""
    rng = np.random.default_rng(0)
    z, (u, w) = rng.integers(2, size=400), rng.normal(size=(2, 400))
    x = (2 * z + u > 1) * 1
    return pd.DataFrame({"x": x, "y": rng.normal(30 + 4 * x + u).round(), "z": z, "w": w})


class RFiles:
    """Builds R objects with any attributes, which rdata's writer cannot, in R's own format."""

    def __init__(self, folder):
        self.path = folder / "table.rds"

    def vector(self, values, **attributes):
        """Strings, numbers, or a list of objects. ``class_`` is R's ``class``."""
        values = list(values)
        if isinstance(values[0], bytes):
            kind, body = 19, b"".join(values)
        elif any(isinstance(value, str) for value in values):
            kind, body = 16, b"".join(map(self._string, values))
        else:
            kind, code = (14, ">f8") if isinstance(values[0], float) else (13, ">i4")
            body = np.array([-(2**31) if v is None else v for v in values], code).tobytes()
        flags = kind | 256 * ("class_" in attributes) | 512 * bool(attributes)
        for name, own in attributes.items():
            tag = self._string(name.removesuffix("_"))
            body += struct.pack(">ii", 1026, 1) + tag
            body += own if isinstance(own, bytes) else self.vector(own)
        return struct.pack(">ii", flags, len(values)) + body + b"\0\0\0\xfe" * bool(attributes)

    def frame(self, table, more=(), **replaced):
        """A data frame of the table's columns, with some ``replaced`` and ``more`` after them."""
        columns = [*({name: self.vector(table[name]) for name in table} | replaced).items(), *more]
        names, objects = zip(*columns, strict=True)
        return self.vector(
            objects, names=names, class_=["data.frame"], **{"row.names": [None, -len(table)]}
        )

    def save(self, content):
        self.path.write_bytes(b"X\n" + struct.pack(">iii", 2, 0x40000, 0x20300) + content)
        return self.path

    @staticmethod
    def _string(text):
        if text is None:
            return struct.pack(">ii", 9, -1)
        encoded = text.encode(errors="surrogateescape")
        return struct.pack(">ii", 0x8009, len(encoded)) + encoded


@pytest.fixture
def r(tmp_path):
    return RFiles(tmp_path)
