"""The ``cocoiv`` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyro_cocoiv
from pyro_cocoiv.errors import InputError, TrainingError
from pyro_cocoiv.storage.files import require_writable

if TYPE_CHECKING:
    from pyro_cocoiv.results.fit import Fit


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Any verdict exits with 0, bad input with 2 and other failures with 1."""
    arguments = _parser().parse_args(argv)
    try:
        _check_outputs(arguments)
        fit = arguments.run(arguments)
        print(json.dumps(fit.to_dict(), allow_nan=False) if arguments.json else fit.summary())
        if arguments.save:
            fit.save(arguments.save)
        if arguments.report:
            fit.report(arguments.report)
    except (InputError, TrainingError, OSError) as error:
        print(f"cocoiv: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    shared.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    shared.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_argument("--report", metavar="PATH", help="write a self-contained HTML page")
    shared.add_argument("--save", metavar="PATH", help="save the fit, with its rows")
    shared.add_argument("--checkpoint", metavar="PATH", help="keep training state, and resume it")

    parser = argparse.ArgumentParser(prog="cocoiv", description=pyro_cocoiv.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser(
        "demo", parents=[shared], help="analyse the 401(k) data without being told the instrument"
    )
    demo.set_defaults(run=_demo)
    estimate = commands.add_parser(
        "estimate", parents=[shared], help="estimate an effect from a table"
    )
    estimate.set_defaults(run=_estimate)
    estimate.add_argument(
        "file", metavar="FILE", help="CSV or TSV (gzipped too), Parquet, Stata or Excel"
    )
    estimate.add_argument("--treatment", required=True, metavar="X")
    estimate.add_argument("--outcome", required=True, metavar="Y")
    for name, meaning in {
        "covariates": "the columns to consider (default: all the others)",
        "instruments": "columns known to be instruments",
        "controls": "columns known not to be instruments",
        "absorb": "columns of group labels whose fixed effects are removed",
        "categorical": "numeric columns to treat as categories",
    }.items():
        estimate.add_argument(f"--{name}", nargs="+", action="extend", metavar="A", help=meaning)
    estimate.add_argument("--cluster", metavar="C", help="a column of group labels")
    estimate.add_argument("--weights", metavar="W", help="a column of sampling weights")
    estimate.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook")
    estimate.add_argument("--encoding", default="utf-8", metavar="E", help="default: utf-8")
    return parser


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse outputs that cannot be written, or that would overwrite the input or each other."""
    outputs = list(filter(None, [arguments.save, arguments.report, arguments.checkpoint]))
    taken = [Path(arguments.file).resolve()] if "file" in arguments else []
    for path in outputs:
        require_writable(path)
        if Path(path).resolve() in taken:
            raise InputError(f"Cannot write {path}: it is also the input or another output.")
        taken.append(Path(path).resolve())


def _estimator(arguments: argparse.Namespace) -> "pyro_cocoiv.CoCoIV":
    progress = sys.stderr.isatty()
    return pyro_cocoiv.CoCoIV(seed=arguments.seed, device=arguments.device, progress=progress)


def _demo(arguments: argparse.Namespace) -> "Fit":
    from pyro_cocoiv.datasets import load_401k

    print(
        "Does a 401(k) plan (p401k) crowd out IRA saving (pira)? No roles are declared.\n",
        file=sys.stderr,
    )
    return _estimator(arguments).fit(
        load_401k(), treatment="p401k", outcome="pira", checkpoint=arguments.checkpoint
    )


def _estimate(arguments: argparse.Namespace) -> "Fit":
    single = [arguments.treatment, arguments.outcome, arguments.cluster, arguments.weights]
    lists = [arguments.covariates, arguments.instruments, arguments.controls, arguments.absorb]
    several = [name for names in lists for name in names or ()]
    frame = pyro_cocoiv.read_table(
        arguments.file,
        header=[name for name in single + several if name],
        categorical=arguments.categorical or (),
        sheet=arguments.sheet,
        encoding=arguments.encoding,
    )
    return _estimator(arguments).fit(
        frame,
        treatment=arguments.treatment,
        outcome=arguments.outcome,
        covariates=arguments.covariates,
        instruments=arguments.instruments,
        controls=arguments.controls,
        cluster=arguments.cluster,
        weights=arguments.weights,
        absorb=arguments.absorb,
        checkpoint=arguments.checkpoint,
    )
