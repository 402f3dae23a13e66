"""Time and peak memory of whole analyses, each in a fresh process. Run it on an idle machine.

Each has one thread. Memory includes Python, the imports and the table itself.
"""

import argparse
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pyro_cocoiv
from experiments import peers
from experiments.declared import inference
from experiments.declared.designs import confounded
from experiments.runner import RESULTS, Record, write_table
from pyro_cocoiv import datasets

_COLUMNS = 50
_EFFECTS = ["worker", "firm"]


def pensions() -> pd.DataFrame:
    """The demo's table."""
    return datasets.load_401k().rename(columns={"p401k": "x", "pira": "y"})


def continuous(rows: int, columns: int = _COLUMNS) -> pd.DataFrame:
    """The ``proxies`` design, padded with columns of noise."""
    frame = datasets.proxies(rows, seed=2000).frame
    noise = np.random.default_rng(0).normal(size=(rows, columns + 2 - frame.shape[1]))
    return frame.join(pd.DataFrame(noise, copy=False).add_prefix("noise"))


def genotypes(rows: int) -> pd.DataFrame:
    """The ``snps`` design, in which most columns are instruments."""
    return datasets.snps(rows, seed=2000, variants=_COLUMNS, invalid=20).frame


def panel(rows: int) -> pd.DataFrame:
    """The ``continuous`` table, with sparsely linked workers and firms to absorb."""
    return continuous(rows).join(peers.panel(rows)[_EFFECTS])


def images(folder: Path) -> pd.DataFrame:
    """The ``mnist`` design."""
    return datasets.mnist(*datasets.load_mnist(folder), seed=2000).frame


def declared(rows: int) -> pd.DataFrame:
    """One instrument, ``z``, among controls of which five matter."""
    rng = np.random.default_rng(2000)
    controls = pd.DataFrame(rng.normal(size=(rows, _COLUMNS - 1)), copy=False).add_prefix("w")
    z, active = rng.normal(size=rows), controls.iloc[:, :5].to_numpy()
    on_x, on_y = np.full(5, 0.2), np.linspace(-1, 1, 5) + 0.25
    return confounded(rng, 0.5 * z + active @ on_x, active @ on_y, z=z).join(controls)


def many_judges() -> pd.DataFrame:
    """3,000 judges in 600 courts, with 20 cases each."""
    return inference.DESIGNS["many_judges"](np.random.default_rng(2000)).frame


def measure(table: Callable[[], pd.DataFrame], networks: bool = True, **arguments: Any) -> Record:
    """Import torch, fit and summarise. Without ``networks``, screen and summarise."""
    frame, start = table(), time.perf_counter()
    if networks:
        estimator = pyro_cocoiv.CoCoIV(progress=False, device="cpu")
        findings = estimator.fit(frame, "x", "y", **arguments).to_dict()
    else:
        findings = pyro_cocoiv.screen(frame, "x", "y", progress=False, **arguments).to_dict()
    design_columns = len(arguments.get("absorb", ())) + ("cluster" in arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return {
        "rows": len(frame),
        "columns": frame.shape[1] - 2 - design_columns,
        "seconds": time.perf_counter() - start,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9,
        **{key: findings[key] for key in ("verdict", "estimate", "std_error")},
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--wide", type=int, default=2000, help="columns of the wide table")
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST files; adds that design")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="measure only these")
    options = parser.parse_args(argv)
    jobs = [("401k", partial(measure, pensions))]
    jobs += [
        (f.__name__, partial(measure, partial(f, rows)))
        for f in (continuous, genotypes)
        for rows in options.rows
    ]
    jobs += [("panel", partial(measure, partial(panel, max(options.rows)), absorb=_EFFECTS))]
    jobs += [("wide", partial(measure, partial(continuous, 5000, options.wide)))]
    jobs += [("images", partial(measure, partial(images, options.mnist)))] if options.mnist else []
    with_instrument = {
        "declared": partial(measure, partial(declared, max(options.rows))),
        "many_judges": partial(measure, many_judges, cluster="judge", absorb=["court"]),
    }
    for name, job in with_instrument.items():
        jobs += [(name, partial(job, instruments=["z"]))]
        jobs += [(f"{name}/screen", partial(job, networks=False, instruments=["z"]))]
    os.environ["OMP_NUM_THREADS"] = "1"  # The fresh processes inherit it.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        records = [
            {"table": name, **pool.submit(job).result()}
            for name, job in jobs
            if options.tables is None or name in options.tables
        ]
    write_table(pd.DataFrame(records).set_index("table"), options.results, "scale")


if __name__ == "__main__":
    main()
