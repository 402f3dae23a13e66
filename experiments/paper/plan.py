"""Which methods each table and figure runs on which data, and how many times."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from experiments.paper import fresh
from experiments.paper.cases import Sources
from experiments.paper.methods import DEFAULT, NEURAL, PAPER, SWEEP, applies
from experiments.runner import Record

SETTINGS = tuple(map("_".join, product(("binary", "continuous"), ("linear", "nonlinear"))))
_DETERMINISTIC = ("OLS", "constant", "UAS", "WAS", "Ivy")

Cell = tuple[str, str]


def _cells(variant: str, *rows: str, settings: tuple[str, ...] = SETTINGS) -> list[Cell]:
    """The row "rival" is the paper's choice: DVAE.CIV for a binary treatment, or else AutoIV."""
    cells = []
    for setting, row in product(settings, rows):
        treatment = setting.split("_")[0]
        rival = "DVAE.CIV" if treatment == "binary" else "AutoIV"
        if applies(row, treatment):
            cells.append((f"{setting}_{variant}", rival if row == "rival" else row))
    return cells


_COMPARED = ("OLS", "UAS", "WAS", "rival", PAPER, DEFAULT)
PARTS: dict[str, list[Cell]] = {
    "table_3": [
        (data, rival if row == "rival" else row)
        for data, rival in (
            ("401k_eligibility", "DVAE.CIV"),
            ("401k_participation", "DVAE.CIV"),
            ("police", "AutoIV"),
        )
        for row in _COMPARED
    ],
    "table_4": _cells("independent", "constant", "Ivy", *_COMPARED),
    "table_5": _cells("mnist", *_COMPARED),
    "table_8": _cells("independent", PAPER, "w/o pred", "w/o aux", DEFAULT),
    "table_9": _cells("independent", PAPER, DEFAULT),
    "table_10": _cells("within", *_COMPARED),
    "table_11": _cells("shared", *_COMPARED),
    "table_12": _cells("independent", PAPER, "only VAE", "only VaDE", DEFAULT),
    "figure_2": _cells("independent", PAPER, "w/o pred", settings=SETTINGS[:2]),
    "figure_3": _cells("independent", *SWEEP, settings=SETTINGS[:2]),
}


@dataclass(frozen=True)
class Counts:
    """Repeats: ``slow`` is for MNIST, the neural rivals, the default and each β but 5."""

    seeds: int = 20
    slow: int = 5

    def of(self, data: str, method: str) -> int:
        """The number of training seeds in one cell."""
        if method in _DETERMINISTIC:
            return 1
        swept = method in SWEEP and method != PAPER
        slow = swept or method in (*NEURAL, DEFAULT) or data.endswith("mnist")
        return self.slow if slow else self.seeds


def replications(cells: list[Cell], sources: Sources, counts: Counts) -> list[Record]:
    """The jobs for these cells. Cells that share a job run it once, and missing data is skipped."""
    return [
        {"data": data, "origin": origin, "method": method, "seed": seed}
        for data, method in dict.fromkeys(cells)
        if method != DEFAULT and (origin := sources.origin(data))
        for seed in range(counts.of(data, method))
    ]


def default_batches(cells: list[Cell], sources: Sources, counts: Counts) -> list[Record]:
    """The default method's jobs: one for each data set, with all its seeds."""
    return [
        {"data": data, "origin": origin, "seeds": counts.of(data, method)}
        for data, method in dict.fromkeys(cells)
        if method == DEFAULT and (origin := sources.origin(data))
    ]


def fresh_draws(counts: Counts, rows: Sequence[str] = fresh.ROWS) -> list[Record]:
    """The jobs of the study on fresh draws."""
    return [
        {"setting": setting, "method": method, "draw": draw}
        for setting, method in product(fresh.SETTINGS, rows)
        if applies(method, setting.split("_")[0])
        for draw in range(counts.slow if method in NEURAL else counts.seeds)
    ]
