"""Score ``predict`` with default settings, beside a sieve and KernelIV on the same draws."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from experiments.declared.real import questions
from experiments.designs import FIRST_SEED
from experiments.response import public, real, rivals, surfaces, traps
from experiments.response.problem import Problem
from experiments.runner import Record, argument_parser, run_grid, write_table
from pyro_cocoiv import CoCoIV, Fit, Guide, ImageGuide

_SIZES = (1000, 5000, 10_000)
TABLES: dict[str, Callable[..., Problem]] = {
    **{f"demand/{rows}": partial(public.demand, rows=rows) for rows in _SIZES},
    "demand/idle": partial(public.demand, rows=5000, idle=10),
    "demand/own_pricing": partial(public.demand, rows=5000, pricing=lambda t: np.sin(t) - 2.5),
    **{f"sigmoid/{rows}": partial(public.sigmoid, rows=rows) for rows in _SIZES[:2]},
    **{f"deepgmm/{shape}": partial(public.deepgmm, shape=shape) for shape in public.SHAPES},
    "varying_slope": traps.varying_slope,
    "weak": traps.weak,
    "floored": traps.floored,
    **{
        f"no_control_function/{k}": partial(traps.no_control_function, kind=k) for k in traps.BROKEN
    },
    "look_alike/causal": partial(traps.look_alike, causal=True),
    "look_alike/confounded": partial(traps.look_alike, causal=False),
    **{name: getattr(surfaces, name) for name in ("dose", "friedman", "bump", "regions")},
    **{name: getattr(surfaces, name) for name in ("take_up", "schools")},
}
IMAGES: dict[str, Callable[..., Problem]] = {
    **{f"demand_images/{rows}": partial(public.pictured_demand, rows=rows) for rows in _SIZES},
    "mnist_z": public.mnist_z,
}


class NoiseCodes(ImageGuide):
    """A guide whose codes are noise, and say nothing of the picture."""

    steps = 1

    def code_dist(self, pictures: Tensor) -> dist.TorchDistribution:
        seen = super().code_dist(pictures)
        # The guide's own mean stays in, with no weight, so that SVI has something to step.
        return dist.Normal(torch.randn_like(seen.mean) + 0 * seen.mean, 1.0).to_event(1)


class NoiseGuide(Guide):
    """The default guide, with noise in place of an image's Z or C."""

    image_guide = NoiseCodes


def score(design: str, seed: int, mnist: Path | None = None) -> Record:
    """One draw's errors, and the share of its test rows that the band holds."""
    rng = np.random.default_rng(seed)
    problem = IMAGES[design](rng, mnist=mnist) if design in IMAGES else TABLES[design](rng)

    def error(estimate: object) -> float:
        return float(np.mean((np.asarray(estimate) - problem.truth) ** 2) / problem.scale**2)

    def fitted(guide: type[Guide]) -> Fit:
        estimator = CoCoIV(seed=seed, guide=guide, progress=False)
        return estimator.fit(problem.frame, "x", "y", **problem.arguments)

    start = time.process_time()
    fit = fitted(Guide)
    seconds, band = time.process_time() - start, fit.predict(problem.test)
    _, lower, upper = band.to_numpy().T
    assert fit.findings.shape is not None
    record = {
        "error": error(band["estimate"]),
        "covered": np.mean((lower <= problem.truth) & (problem.truth <= upper)),
        "width": np.median(upper - lower) / problem.scale,
        "doubt": fit.findings.shape.doubt,
        "sieve": error(rivals.sieve(problem)),
        "kernel_iv": error(rivals.kernel_iv(problem)),
        "seconds": seconds,
    }
    if design in IMAGES:
        record["with_noise"] = error(fitted(NoiseGuide).predict(problem.test)["estimate"])
    return record


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--image-draws", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--designs", nargs="*", choices=[*TABLES, *IMAGES], help="default: all")
    parser.add_argument("--mnist", type=Path, help="a folder of IDX files, for the image designs")
    parser.add_argument("--data", type=Path, help="a folder of real tables")
    options = parser.parse_args(argv)
    runs, results = options.runs / "response", options.results / "response"
    run = partial(run_grid, processes=options.jobs, scheduler=options.scheduler)

    designs = options.designs or [*TABLES, *(IMAGES if options.mnist else ())]
    jobs: list[Record] = [
        {"design": design, "seed": options.first_seed + draw}
        for design in designs
        for draw in range(options.image_draws if design in IMAGES else options.draws)
    ]
    draws = run(partial(score, mnist=options.mnist), jobs, runs / "simulated")
    groups = draws.drop(columns="seed").groupby("design", sort=False)
    table = groups.mean().assign(width=groups["width"].median(), draws=groups.size())
    write_table(table.assign(error_se=groups["error"].sem()), results, "simulated")

    if options.designs is None:
        jobs = [{"name": name} for name in questions(options.data)]
        table = run(partial(real.analyse, data=options.data), jobs, runs / "real").set_index("name")
        write_table(table.drop(columns="curve"), results, "real")
        real.draw(table["curve"], results / "real.png")


if __name__ == "__main__":
    main()
