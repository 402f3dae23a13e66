"""Time and peak memory of every public feature, at several sizes. Run it on an idle machine.

A feature's memory is what it adds to this process at its peak, and a command's is that of its whole
process. Both are read from Linux's /proc, and are empty on other systems. Growth is from the
smallest table to the largest, and should be at most the growth in rows.
"""

import argparse
import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from experiments.runner import RESULTS, Record, write_table
from pyro_cocoiv import CoCoIV, Fit, Screening, load, outcomes, read_table, screen, side_by_side
from pyro_cocoiv.estimators.registry import NAMES
from pyro_cocoiv.findings.draws import effect_draws

CONTROLS = ["age", "income", "score", "children", "married", "education", "region", "joined"]
LOTTERIES = [f"lottery{k}" for k in range(5)]
SENSORS = [f"sensor{k}" for k in range(7)]
DECLARED = {
    "treatment": "hours",
    "outcome": "earnings",
    "instruments": ["offer", "distance"],
    "controls": CONTROLS,
}
BINARY = DECLARED | {"treatment": "training", "instruments": ["offer"]}
UNDECLARED = {"treatment": "hours", "outcome": "earnings"}

QUESTIONS: dict[str, Record] = {
    "undeclared": UNDECLARED | {"covariates": ["offer", "distance", *CONTROLS]},
    "declared": DECLARED,
    "cluster": DECLARED | {"cluster": "school"},
    "two_way": DECLARED | {"cluster": ["school", "week"]},
    "absorb": DECLARED | {"absorb": ["school", "week"]},
    "weights": DECLARED | {"weights": "weight"},
    "frequency": DECLARED | {"frequency": "people"},
    "time": DECLARED | {"time": "week"},
    "treatments": DECLARED | {"treatment": ["hours", "training"]},
    "candidates": UNDECLARED | {"candidates": LOTTERIES, "controls": CONTROLS},
}
OUTCOME_MODELS: dict[str, tuple[outcomes.Outcome, Record]] = {
    "normal": (outcomes.Normal(), DECLARED),
    "censored": (outcomes.Censored(lower=0), DECLARED | {"outcome": "savings"}),
    "binary": (outcomes.Binary(), DECLARED | {"outcome": "employed"}),
    "count": (outcomes.Count(), DECLARED | {"outcome": "visits"}),
    "count_binary_treatment": (outcomes.Count(), BINARY | {"outcome": "visits"}),
}
WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
# What some features import when first used, which the smallest table would otherwise pay for.
_LATE_IMPORTS = {
    "within": "*/absorb",
    "sklearn.mixture": "fit/*",
    "matplotlib.figure": "report",
    "linearmodels.iv": "effect/gmm",
    "econml.iv.dml": "effect/[do]*",
    "sklearn.kernel_approximation": "effect/kernel_iv",
    "econml.iv.dr": "conditional_effect",
    "arviz": "to_arviz",
    "pyarrow.dataset": "read/parquet",
    "pyreadstat": "read/dta",
}


def survey(rows: int, seed: int = 2000) -> pd.DataFrame:
    """People in schools of about 25, with columns of every type, and gaps in two of them.

    A hidden ability confounds both treatments. The offer, the distance and all the lotteries but
    the first are valid instruments, and the sensors mix three lotteries with four other causes.
    """
    rng = np.random.default_rng(seed)
    school, week = rng.integers(max(rows // 25, 25), size=rows), rng.integers(104, size=rows)
    region, education = rng.choice(12, rows, p=np.arange(3, 15) / 102), rng.integers(4, size=rows)
    ability = rng.normal(0.5 * rng.normal(size=school.max() + 1)[school])
    age, wealth = rng.integers(18, 66, rows), rng.normal(0.3 * education + 0.3 * ability)
    score, married = rng.normal(0.5 * ability), rng.random(rows) < age / 80
    offer, distance = rng.integers(2, size=rows), rng.gamma(4, 0.5, rows)
    lotteries = rng.uniform(-1.7, 1.7, (rows, len(LOTTERIES)))
    background = 0.3 * wealth + 0.2 * score - ((age - 45) / 25) ** 2 + 0.2 * np.sin(region)
    hours = rng.normal(offer - 0.5 * distance + 0.4 * lotteries.sum(axis=1) + background + ability)
    training = rng.normal(1.5 * offer + 0.3 * distance + 0.3 * background + 0.5 * ability) > 1.4
    index = 0.5 * hours + 0.5 * training + background + ability + 0.4 * lotteries[:, 0]
    earnings = rng.normal(index + 0.3 * married)
    causes = np.column_stack(
        [lotteries[:, 1:4], wealth, score, rng.normal(ability, 1, (2, rows)).T]
    )
    levels = ["primary", "secondary", "college", "graduate"]
    columns = {
        "hours": 20 + 4 * hours,
        "training": 1 * training,
        "earnings": (30_000 + 5000 * earnings).round(2),
        "savings": 1000 * earnings.clip(min=0),
        "employed": 1 * (earnings > 0),
        "visits": rng.poisson(np.exp(0.5 + 0.2 * index)),
        "offer": offer,
        "distance": distance.round(2),
        "age": age,
        "income": np.where(rng.random(rows) < 0.05, np.nan, np.exp(10 + 0.5 * wealth).round()),
        "score": score,
        "children": rng.poisson(1.2, rows),
        "married": married,
        "education": pd.Categorical.from_codes(
            np.where(rng.random(rows) < 0.03, -1, education), levels
        ),
        "region": [f"region {code}" for code in region],
        "joined": pd.Timestamp("2015") + pd.to_timedelta(rng.integers(2000, size=rows), "D"),
        "school": school,
        "week": week,
        "weight": rng.lognormal(0, 0.5, rows),
        "people": rng.integers(1, 4, rows),
        **dict(zip(LOTTERIES, lotteries.T, strict=True)),
        **dict(zip(SENSORS, rng.normal(size=(len(SENSORS), 7)) @ causes.T, strict=True)),
    }
    return pd.DataFrame(columns)


@dataclass
class Bench:
    """One table, and the fit and files that its features share. Each is made when first needed."""

    frame: pd.DataFrame
    folder: Path
    settings: Record

    def estimator(self, **options: Any) -> CoCoIV:
        return CoCoIV(device="cpu", progress=False, **self.settings, **options)

    @cached_property
    def fit(self) -> Fit:
        return self.estimator().fit(self.frame, **QUESTIONS["cluster"])

    @cached_property
    def binary(self) -> Screening:
        """Compliers need a binary treatment and instrument, and no networks."""
        arguments: Record = BINARY | {"cluster": "school"}
        answer = screen(self.frame, progress=False, **arguments)
        answer.summary()  # No feature should be charged for the findings.
        return answer

    @property
    def simulator(self) -> Fit:
        """The fit with its table model trained. That training is a feature of its own."""
        _ = self.fit.table_model
        return self.fit

    @cached_property
    def saved(self) -> Path:
        self.fit.save(path := self.folder / "shared.cocoiv")
        return path

    def file(self, extension: str) -> Path:
        if not (path := self.folder / f"survey.{extension}").exists():
            WRITERS[extension](self.frame, path)
        return path


# What is timed: a call, or the arguments of a `cocoiv` process.
Task = Callable[[], object] | list[str]
# A feature makes whatever its task needs first, which is not timed.
Feature = Callable[[Bench], Task]


def analyses() -> dict[str, Feature]:
    """Screenings and fits, from the table to the summary."""

    def screened(question: Record, bench: Bench) -> Task:
        return lambda: screen(bench.frame, progress=False, **question).summary()

    def fitted(question: Record, bench: Bench, **options: Any) -> Task:
        return lambda: bench.estimator(**options).fit(bench.frame, **question).summary()

    return {
        **{f"screen/{name}": partial(screened, own) for name, own in QUESTIONS.items()},
        **{f"fit/{name}": partial(fitted, own) for name, own in QUESTIONS.items()},
        "fit/latent": partial(fitted, UNDECLARED | {"covariates": SENSORS}, split="latent"),
        **{
            f"outcome/{name}": partial(fitted, question, outcome_model=model)
            for name, (model, question) in OUTCOME_MODELS.items()
        },
    }


def results() -> dict[str, Feature]:
    """What a finished fit gives."""

    def call(method: str, *arguments: Any, **options: Any) -> Feature:
        return lambda bench: partial(getattr(bench.fit, method), *arguments, **options)

    return {
        "summary": call("summary"),
        "summary/linear": call("summary", using="linear"),
        "to_dict": call("to_dict"),
        "report": lambda b: partial(b.fit.report, b.folder / "report.html"),
        "sensitivity": call("sensitivity"),
        "prior_sensitivity": call("prior_sensitivity"),
        **{f"effect/{name}": call("effect", name, level=0.9) for name in NAMES},
        "effect_by": call("effect_by", "region"),
        "conditional_effect": call("conditional_effect", ["age", "score"]),
        "compliance": lambda b: b.binary.compliance,
        "complier_means": lambda b: b.binary.complier_means,
        "coefficients": call("coefficients"),
        "first_stage": call("first_stage"),
        "balance": call("balance"),
        "leave_one_out": call("leave_one_out"),
        "side_by_side": lambda b: partial(_latex, b.fit),
        "predict": lambda b: partial(b.fit.predict, b.frame),
        "instruments": lambda b: partial(b.fit.instruments, b.frame),
        "response": call("response", np.linspace(10, 30, 50)),
        "draws": lambda b: partial(effect_draws, b.fit.estimation, 1000),
        "score": call("score"),
        "table_model": lambda b: partial(getattr, b.fit, "table_model"),
        "simulate": lambda b: partial(b.simulator.simulate, len(b.frame)),
        "check": lambda b: b.simulator.check,
        "to_arviz": lambda b: b.simulator.to_arviz,
        "save": lambda b: partial(b.simulator.save, b.folder / "timed.cocoiv"),
        "load": lambda b: partial(load, b.saved, progress=False),
        "load/frame": lambda b: partial(load, b.saved, frame=b.frame, progress=False),
    }


def files() -> dict[str, Feature]:
    """Reading a table, and the command line, whose times include its imports."""

    def read(extension: str, bench: Bench) -> Task:
        return partial(read_table, bench.file(extension), progress=False)

    def command(name: str, outputs: dict[str, str], bench: Bench) -> Task:
        paths = {flag: str(bench.folder / file) for flag, file in outputs.items()}
        words = [name, str(bench.file("csv"))]
        for flag, value in (QUESTIONS["cluster"] | paths).items():
            words += [f"--{flag}", *([value] if isinstance(value, str) else value)]
        return words

    written = {"report": "command.html", "table": "command.tex"}
    return {
        **{f"read/{extension}": partial(read, extension) for extension in WRITERS},
        "cocoiv/help": lambda _: ["--help"],
        "cocoiv/demo": lambda _: ["demo"],
        "cocoiv/screen": partial(command, "screen", {}),
        "cocoiv/screen_to_files": partial(command, "screen", written),
        "cocoiv/estimate": partial(command, "estimate", {}),
        "cocoiv/estimate_to_files": partial(
            command, "estimate", written | {"save": "command.cocoiv"}
        ),
    }


def _latex(fit: Fit) -> str:
    return side_by_side(fit, coefficients=True).to_latex()


FEATURES = analyses() | results() | files()
# These read no table of ours, so they are timed once.
_SIZELESS = ("cocoiv/help", "cocoiv/demo")


def measure(task: Task, clock: Callable[[], float]) -> Record:
    """The task's ``seconds``, and its peak memory in ``mb``."""
    before, start = _reset_peak(), clock()
    if callable(task):
        task()
        return {"seconds": clock() - start, "mb": _peak("self") - before}
    command, peak = [sys.executable, "-m", "pyro_cocoiv", *task], np.nan
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        # getrusage would count this process too, since a child inherits its parent's peak.
        while process.poll() is None:
            peak = np.fmax(peak, _peak(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": clock() - start, "mb": peak}


def cpu_seconds() -> float:
    """The CPU time of this process, and of its children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def _peak(process: int | str) -> float:
    """The most megabytes that a process has held, or NaN if that is not known."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return np.nan


def _reset_peak() -> float:
    """Start this process's peak afresh, and give the megabytes that it holds now."""
    gc.collect()
    try:
        # A task could otherwise reuse unseen what an earlier one has freed.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return np.nan
    return _peak("self")


def with_growth(records: Sequence[Record]) -> pd.DataFrame:
    """A row for each feature: its figures at each size, and the last size's over the first's."""
    long, columns = pd.DataFrame(records), dict[str, pd.Series]()
    for figure in ("seconds", "mb"):
        by_size = long.pivot(index="feature", columns="rows", values=figure)
        columns |= {f"{figure}_{rows}": values for rows, values in by_size.items()}
        # Under a megabyte is within the allocator's noise.
        compared = by_size.clip(lower=1) if figure == "mb" else by_size
        columns[f"{figure}_growth"] = compared.iloc[:, -1] / compared.iloc[:, 0]
    return pd.DataFrame(columns).loc[long["feature"].unique()]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="NAME", help="features, or patterns as 'fit/*'"
    )
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    parser.add_argument("--epochs", type=int, help="for fits in Python (default: the package's)")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    for pattern in options.only:
        if not any(fnmatchcase(name, pattern) for name in FEATURES):
            parser.error(f"no feature matches {pattern!r}. They are {', '.join(FEATURES)}.")
    names = [name for name in FEATURES if any(fnmatchcase(name, own) for own in options.only)]
    settings = {} if options.epochs is None else {"epochs": options.epochs}
    clock, records = cpu_seconds if options.cpu else time.perf_counter, []
    for module, pattern in _LATE_IMPORTS.items():
        if any(fnmatchcase(name, pattern) for name in names):
            import_module(module)
    for rows in sorted(set(options.rows)):
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(survey(rows), Path(folder), settings)
            for name in tqdm(names, f"{rows:,} rows", disable=None):
                if name not in _SIZELESS or rows == min(options.rows):
                    figures = measure(FEATURES[name](bench), clock)
                    records.append({"feature": name, "rows": rows, **figures})
    write_table(with_growth(records), options.results, "features")


if __name__ == "__main__":
    main()
