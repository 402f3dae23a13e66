"""The sizes that the method can handle. A table past them is refused before any work is done."""

from pyro_cocoiv.errors import InputError

MIN_ROWS = 30
# With declared instruments, the rows need only exceed the rank of the columns, and by this many.
SPARE_ROWS = 3
MIN_CLUSTERS = 2
MIN_UNUSUAL_ROWS = 10
# Nothing in a report, or in a fit that is saved without its rows, rests on fewer rows than this.
MIN_POOLED_ROWS = 5
MAX_ROWS = 5_000_000
MAX_FEATURES = 5_000
MAX_CELLS = 200_000_000
MAX_COLUMNS = 50_000
MAX_BYTES = 2_000_000_000
MAX_WORKBOOK_BYTES = 500_000_000
MAX_LINE = 2_000_000
MAX_LEVELS = 500
MAX_CODED_LEVELS = 20_000
MAX_CORRELATED_CANDIDATES = 100
MAX_IMAGE_COLUMNS = 8
MIN_PICTURES = 100
MAX_PICTURES = 100_000
MAX_PICTURE_PIXELS = 25_000_000
MAX_COLUMN_PIXELS = 10_000_000_000


def min_rows(declared: bool) -> int:
    """The fewest usable rows, with or without declared instruments."""
    return 2 + SPARE_ROWS if declared else MIN_ROWS


def refuse_size(rows: int, features: int) -> None:
    """Refuse a table with too many rows or features, or with no covariates."""
    if features == 0:
        raise InputError("The table has no covariates to look for an instrument in.")
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (features, MAX_FEATURES, "covariate features"),
        (rows * features, MAX_CELLS, "rows times covariate features"),
    ):
        if count > limit:
            raise InputError(f"The table has {count:,} {what}, and the limit is {limit:,}.")


def refuse_shape(path: object, rows: int, columns: int) -> None:
    """Refuse a file with too many rows, columns or cells."""
    refuse_over(path, rows, MAX_ROWS, "rows")
    refuse_over(path, columns, MAX_COLUMNS, "columns")
    refuse_over(path, rows * columns, MAX_CELLS, "cells")


def refuse_over(path: object, count: int, limit: int, what: str) -> None:
    """Refuse a file that has too much of something, once unpacked."""
    if count > limit:
        raise InputError(
            f"{path} is too large: it holds over {limit:,} {what}, which is the limit."
        )
