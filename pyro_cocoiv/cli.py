"""The ``cocoiv`` command."""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import pyro_cocoiv
from pyro_cocoiv.errors import InputError, TrainingError
from pyro_cocoiv.support.writing import require_writable

if TYPE_CHECKING:
    from pyro_cocoiv.api.answer import Answer

_FAMILIES = ("normal", "binary", "count", "censored")
_LISTS = {
    "covariates": "the columns to consider (default: the rest, or those given a role)",
    "instruments": "columns known to be instruments",
    "candidates": "columns of which the largest group that agrees is valid",
    "controls": "columns known not to be instruments",
    "cluster": "one or two columns of group labels",
    "absorb": "columns of group labels whose fixed effects are removed",
}
_SINGLE = {
    "weights": "a column of sampling weights",
    "time": "a column of periods, over which errors may be correlated",
    "frequency": "a column that says how many rows each stands for",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Any verdict exits with 0, bad input with 2 and other failures with 1."""
    try:
        return _run(
            _parser().parse_args(list(map(_as_value, sys.argv[1:] if argv is None else argv)))
        )
    finally:
        _say(end="")


def _as_value(argument: str) -> str:
    """A space in front keeps argparse from taking a number such as -3.4e38 for an option."""
    return f" {argument}" if re.fullmatch(r"-[\d.]+[eE][-+]?\d+", argument) else argument


def _say(text: str = "", end: str = "\n", file: TextIO | None = None) -> bool:
    """Print, and say whether anyone still reads. A reader such as ``head`` may stop at any time."""
    file = file or sys.stdout
    try:
        print(text, end=end, file=file, flush=True)
    except BrokenPipeError:
        # Python flushes again at exit, and would report the same error.
        with open(os.devnull, "w") as nowhere, suppress(io.UnsupportedOperation):
            os.dup2(nowhere.fileno(), file.fileno())
        return False
    return True


def _run(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _check_outputs(arguments)
        question = arguments.question(arguments)
        _deliver(arguments.run(arguments, question), question["frame"], arguments)
    except (InputError, TrainingError, OSError) as error:
        _say(f"cocoiv: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _deliver(answer: "Answer", frame: Any, arguments: argparse.Namespace) -> None:
    """Write the files and then print. A failure of one output loses none of the others."""
    shown, groups = {"using": arguments.using, "level": arguments.level}, list[Any]()

    def show() -> None:
        if arguments.json:
            _say(json.dumps(answer.to_dict(**shown, by=groups), allow_nan=False))
        else:
            _say(answer.summary(**shown, by=groups))

    # Last in, first out.
    with ExitStack() as outputs:
        outputs.callback(show)
        if arguments.table:
            outputs.callback(_write_table, answer, arguments)
        if arguments.report:
            outputs.callback(answer.report, arguments.report, **shown, by=groups)
        if arguments.save:
            outputs.callback(answer.save, arguments.save, rows=arguments.save_rows)  # type: ignore[attr-defined]
        for name in arguments.by if answer.effect().estimate is not None else ():
            options = {"bins": arguments.bins, "frame": frame, **shown}
            for treatment in answer.study.schema.targets[:-1]:
                groups.append(answer.effect_by(name, treatment=treatment, **options))


def _write_table(answer: "Answer", arguments: argparse.Namespace) -> None:
    estimators = ["ols", "linear"] if arguments.using == "linear" else None
    controls = arguments.coefficients is not None and (arguments.coefficients or True)
    table = pyro_cocoiv.side_by_side(
        answer, estimators, coefficients=controls, level=arguments.level
    )
    table.save(arguments.table)


def _parser() -> argparse.ArgumentParser:
    output, training, table = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    output.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    output.add_argument("--json", action="store_true", help="print one JSON object")
    output.add_argument("--report", metavar="PATH", help="write a self-contained HTML page")
    output.add_argument("--table", metavar="PATH", help="write the results as .tex, .md or .csv")
    output.add_argument(
        "--coefficients",
        nargs="*",
        metavar="A",
        help="add these controls' coefficients to --table, or all of them",
    )
    output.add_argument(
        "--using",
        choices=("both", "linear"),
        default="both",
        help="linear: show textbook 2SLS, with nothing added",
    )
    output.add_argument("--level", type=float, default=0.95, metavar="L", help="default: 0.95")
    output.add_argument(
        "--by",
        nargs="+",
        action="extend",
        default=[],
        metavar="A",
        help="add the effect by these columns",
    )
    output.add_argument("--bins", type=int, metavar="N", help="quantile bins for --by (default: 3)")

    training.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    training.add_argument(
        "--split",
        choices=("columns", "latent"),
        default="columns",
        help="latent: learn instruments that every column mixes with the confounders",
    )
    training.add_argument("--save", metavar="PATH", help="save the fit, without its rows")
    training.add_argument("--save-rows", action="store_true", help="keep the rows in that file")
    training.add_argument("--checkpoint", metavar="PATH", help="keep training state, and resume it")
    training.add_argument(
        "--outcome-model", choices=_FAMILIES, help="take the effect from its posterior"
    )
    for limit in ("lower", "upper"):
        training.add_argument(
            f"--{limit}", type=float, metavar="V", help=f"the {limit} limit, if censored"
        )
    training.add_argument("--inference", choices=("auto", "laplace", "svi", "nuts"), default="auto")
    training.add_argument(
        "--particles", type=int, default=1, metavar="N", help="draws in each step"
    )
    training.add_argument(
        "--counts", nargs="+", action="extend", metavar="A", help="covariates that are counts"
    )
    training.set_defaults(run=_fit)

    table.add_argument(
        "file", metavar="FILE", help="text, Excel, Parquet, Feather, Stata, SPSS, SAS or R"
    )
    table.add_argument(
        "--treatment",
        required=True,
        nargs="+",
        action="extend",
        metavar="X",
        help="one column, or several with --instruments",
    )
    table.add_argument("--outcome", required=True, action="append", metavar="Y")
    for name, meaning in {
        **_LISTS,
        "categorical": "numeric columns to treat as categories",
        "numeric": "labelled columns whose codes are quantities",
        "images": "columns of image files' paths, from the table's folder (estimate only)",
    }.items():
        table.add_argument(f"--{name}", nargs="+", action="extend", metavar="A", help=meaning)
    for name, meaning in _SINGLE.items():
        table.add_argument(f"--{name}", metavar="A", help=meaning)
    for flag, metavar, meaning in (
        ("--prior", "NAME=V", "a field of Priors, such as no_instrument=0.2"),
        ("--instrument-prior", "A=P", "a column's probability of being an instrument"),
    ):
        table.add_argument(
            flag, nargs="+", action="extend", type=_pair, default=[], metavar=metavar, help=meaning
        )
    table.add_argument(
        "--missing",
        nargs="+",
        action="extend",
        default=[],
        metavar="[A=]CODE",
        help="codes that stand for a missing value, in one column or in all",
    )
    table.add_argument(
        "--effect-prior",
        nargs=2,
        type=float,
        metavar=("MEAN", "SD"),
        help="a normal prior on the effect",
    )
    table.add_argument(
        "--exclusion",
        nargs="+",
        action="extend",
        type=_named_normal,
        default=[],
        metavar="A=MEAN,SD",
        help="a normal prior on a declared instrument's own effect on the outcome",
    )
    table.add_argument(
        "--treated",
        nargs="+",
        action="extend",
        default=[],
        metavar="LABEL",
        help="each treatment's treated arm, if the file does not say",
    )
    table.add_argument("--event", metavar="LABEL", help="the same for an outcome of two labels")
    table.add_argument("--sheet", metavar="NAME", help="which of the file's tables to read")
    table.add_argument("--encoding", default="utf-8", metavar="E", help="default: utf-8")
    table.set_defaults(question=_from_file)

    parser = argparse.ArgumentParser(prog="cocoiv", description=pyro_cocoiv.__doc__)
    add = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    demo = add(
        "demo",
        parents=[output, training],
        help="screen the 401(k) data, and then declare its instrument",
    )
    demo.set_defaults(question=_demo)
    screen = add("screen", parents=[table, output], help="roles and an effect, with no training")
    screen.set_defaults(run=_screen, save=None, save_rows=False, checkpoint=None, counts=None)
    add("estimate", parents=[table, output, training], help="estimate an effect from a table")
    return parser


def _pair(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value if name else "")
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name, '=' and a number") from None


def _named_normal(text: str) -> tuple[str, tuple[float, float]]:
    name, _, numbers = text.rpartition("=")
    try:
        mean, deviation = map(float, numbers.split(",") if name else ())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=MEAN,SD") from None
    return name, (mean, deviation)


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse outputs that cannot be written, or that would overwrite the input or each other."""
    from pyro_cocoiv.findings.tables.groups import require_bins
    from pyro_cocoiv.regression.intervals import require_level
    from pyro_cocoiv.reporting.formats import require_format

    require_level(arguments.level)
    require_bins(arguments.bins)
    if arguments.bins and not arguments.by:
        raise InputError("--bins needs --by COLUMN.")
    if arguments.table:
        require_format(arguments.table)
    elif arguments.coefficients is not None:
        raise InputError("--coefficients needs --table PATH.")
    if arguments.save_rows and not arguments.save:
        raise InputError("--save-rows needs --save PATH.")
    outputs = list(
        filter(None, [arguments.save, arguments.report, arguments.table, arguments.checkpoint])
    )
    taken = [Path(arguments.file).resolve()] if "file" in arguments else []
    for path in outputs:
        require_writable(path)
        if Path(path).resolve() in taken:
            raise InputError(f"Cannot write {path}: it is also the input or another output.")
        taken.append(Path(path).resolve())


def _demo(arguments: argparse.Namespace) -> dict[str, Any]:
    from pyro_cocoiv.datasets import load_401k

    question = {"frame": load_401k(), "treatment": "p401k", "outcome": "pira"}

    def tell(text: str) -> None:
        # With --json, standard output holds the last step's object alone.
        heard = _say(text, "\n\n", sys.stderr if arguments.json else sys.stdout)
        if not (heard or arguments.json or arguments.save or arguments.report or arguments.table):
            raise SystemExit(0)

    tell("Does a 401(k) plan (p401k) crowd out IRA saving (pira)?")
    tell("STEP 1. Screen the table with nothing declared, and read the candidates.")
    tell(_screen(arguments, question).summary())
    tell(
        "STEP 2. Employers decide who is eligible (e401k), which is the usual case for taking it\n"
        "as an instrument. That knowledge is not in the table, so declare it, and fit."
    )
    return {**question, "instruments": ["e401k"]}


def _from_file(arguments: argparse.Namespace) -> dict[str, Any]:
    from pyro_cocoiv.data.schema import require_columns
    from pyro_cocoiv.priors import SCALARS

    images = arguments.images or []
    if images and arguments.run is _screen:
        raise InputError("screen trains no networks, so it takes no --images. Use cocoiv estimate.")
    lists = {key: vars(arguments)[key] for key in _LISTS}
    single = {key: vars(arguments)[key] for key in _SINGLE}
    design = list(single.values())
    for key in ("treatment", "outcome"):
        given = vars(arguments)[key]
        single[key] = given[0] if len(set(given)) == 1 else given
    codes = [code.rpartition("=")[::2] for code in arguments.missing]
    named = [
        *arguments.treatment,
        *arguments.outcome,
        *design,
        *dict(codes),
        *arguments.by,
        *(arguments.counts or ()),
        *images,
    ]
    named += [name for names in lists.values() for name in names or ()]
    groups = [*(arguments.cluster or ()), *(arguments.absorb or ())]
    beliefs, chances = dict(arguments.prior), dict(arguments.instrument_prior)
    exclusion = dict(arguments.exclusion)
    for name in beliefs.keys() - SCALARS:
        raise InputError(f"There is no prior {name!r}. They are {', '.join(SCALARS)}.")
    priors = pyro_cocoiv.Priors(
        instrument=chances, effect=arguments.effect_prior, exclusion=exclusion, **beliefs
    )
    frame = pyro_cocoiv.read_table(
        arguments.file,
        header=list(filter(None, [*named, *chances, *exclusion])),
        categorical=[*(arguments.categorical or ()), *groups],
        numeric=arguments.numeric or (),
        sheet=arguments.sheet,
        encoding=arguments.encoding,
        progress=sys.stderr.isatty(),
    )
    require_columns(frame, [*arguments.by, *images])
    for name in images:
        frame[name] = _beside(Path(arguments.file).parent, frame[name])
        lists["images"] = images
    _name_arms(frame, arguments)
    single_names = frame.columns.drop_duplicates(keep=False)
    measured = [name for name in single_names if name not in (*groups, *design)]
    missing: dict[str, list[str]] = {}
    for column, code in codes:
        for name in [column] if column else measured:
            missing.setdefault(name, []).append(code)
    return {"frame": frame, **single, **lists, "priors": priors, "missing": missing or None}


def _name_arms(frame: Any, arguments: argparse.Namespace) -> None:
    """Order the treatments and the outcome in ``frame`` as --treated and --event say."""
    from pyro_cocoiv.data.arms import with_last
    from pyro_cocoiv.data.missing import codebook
    from pyro_cocoiv.data.schema import require_columns

    if arguments.treated and len(arguments.treated) != len(arguments.treatment):
        raise InputError("--treated takes one label for each treatment, or '' to pass one over.")
    wanted = dict(zip(arguments.treatment, arguments.treated, strict=False))
    wanted[arguments.outcome[0]] = arguments.event
    for name in filter(wanted.get, wanted):
        require_columns(frame, [name])
        frame[name] = with_last(frame[name], wanted[name].strip(), codebook(frame, name))


def _beside(folder: Path, cells: Any) -> Any:
    """A column with its relative paths taken from ``folder``."""
    return cells.astype(object).map(
        lambda cell: str(folder / cell.strip()) if isinstance(cell, str) and cell.strip() else cell
    )


def _screen(arguments: argparse.Namespace, question: dict[str, Any]) -> "Answer":
    # Without declared instruments, the textbook model needs the search that finds them.
    using = arguments.using if question.get("instruments") else "both"
    options = {"using": using, "seed": arguments.seed, "progress": sys.stderr.isatty()}
    return pyro_cocoiv.screen(**question, **options)


def _fit(arguments: argparse.Namespace, question: dict[str, Any]) -> "Answer":
    limits = {k: vars(arguments)[k] for k in ("lower", "upper") if vars(arguments)[k] is not None}
    if limits and arguments.outcome_model != "censored":
        raise InputError("--lower and --upper need --outcome-model censored.")
    family = arguments.outcome_model and getattr(
        pyro_cocoiv.outcomes, arguments.outcome_model.title()
    )
    estimator = pyro_cocoiv.CoCoIV(
        seed=arguments.seed,
        device=arguments.device,
        progress=sys.stderr.isatty(),
        outcome_model=family and family(**limits),
        inference=arguments.inference,
        particles=arguments.particles,
        split=arguments.split,
    )
    return estimator.fit(**question, counts=arguments.counts, checkpoint=arguments.checkpoint)
