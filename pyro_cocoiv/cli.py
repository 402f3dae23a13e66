"""The ``cocoiv`` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyro_cocoiv
from pyro_cocoiv.errors import InputError, TrainingError

if TYPE_CHECKING:
    from pyro_cocoiv.results.fit import Fit


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Any verdict exits with 0, bad input with 2 and failed training with 1."""
    arguments = _parser().parse_args(argv)
    try:
        fit = arguments.run(arguments)
        print(json.dumps(fit.to_dict(), allow_nan=False) if arguments.json else fit.summary())
    except (InputError, TrainingError) as error:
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

    parser = argparse.ArgumentParser(prog="cocoiv", description=pyro_cocoiv.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser(
        "demo", parents=[shared], help="analyse the 401(k) data without being told the instrument"
    )
    demo.set_defaults(run=_demo)
    estimate = commands.add_parser(
        "estimate", parents=[shared], help="estimate an effect from a CSV file"
    )
    estimate.set_defaults(run=_estimate)
    estimate.add_argument("file", metavar="FILE", help="a CSV or TSV file, which may be gzipped")
    estimate.add_argument("--treatment", required=True, metavar="X")
    estimate.add_argument("--outcome", required=True, metavar="Y")
    for name, meaning in {
        "covariates": "the columns to consider (default: all the others)",
        "instruments": "columns known to be instruments",
        "controls": "columns known not to be instruments",
    }.items():
        estimate.add_argument(f"--{name}", nargs="+", action="extend", metavar="A", help=meaning)
    estimate.add_argument("--cluster", metavar="C", help="a column of group labels")
    return parser


def _estimator(arguments: argparse.Namespace) -> "pyro_cocoiv.CoCoIV":
    progress = sys.stderr.isatty()
    return pyro_cocoiv.CoCoIV(seed=arguments.seed, device=arguments.device, progress=progress)


def _demo(arguments: argparse.Namespace) -> "Fit":
    from pyro_cocoiv.datasets import load_401k

    print(
        "Does a 401(k) plan (p401k) crowd out IRA saving (pira)? No roles are declared.\n",
        file=sys.stderr,
    )
    return _estimator(arguments).fit(load_401k(), treatment="p401k", outcome="pira")


def _estimate(arguments: argparse.Namespace) -> "Fit":
    frame = pyro_cocoiv.read_table(arguments.file, header=[arguments.treatment, arguments.outcome])
    return _estimator(arguments).fit(
        frame,
        treatment=arguments.treatment,
        outcome=arguments.outcome,
        covariates=arguments.covariates,
        instruments=arguments.instruments,
        controls=arguments.controls,
        cluster=arguments.cluster,
    )
