"""Fit the prior over roles to real studies, with and without their accepted instruments.

Each table is one observation: of its having no instrument, or of its instrument being among the
accepted ones. The first row of the result is what ``Priors.odds`` holds. Each other row leaves
one study out, together with any others that come from the same survey.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special

from experiments.runner import Record, argument_parser, run_grid, write_table
from experiments.studies import catalogue, survey, versions
from pyro_cocoiv import InputError, screen
from pyro_cocoiv.priors import Odds
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.model import RoleModel
from pyro_cocoiv.roles.odds import any_instrument, odds, traits
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.selection import SCREENING_ROWS

EVERY_STUDY = "none"
# The normal prior on each weight, and on the logit of the ceiling. It is vague but for discord,
# which is decisive in simulations, and so rare in the studies that one of them would set it.
_PRIOR_MEAN = np.array(Odds(0, 0, 0, 0, -4, 0, 0))
_PRIOR_SD = np.array(Odds(5, 5, 5, 5, 1, 5, 5))


def describe(name: str, instruments: str, data: Path | None) -> Record:
    """The traits of a table's columns, and which of them are accepted. A refused table has none."""
    case = catalogue(data)[name]
    try:
        estimation = screen(**case.question(data, instruments == "dropped")).estimation
    except InputError:
        return {"traits": [], "relevant": [], "accepted": []}
    study, curve = estimation.study, estimation.roles.nonlinearity
    study = study if curve is None else replace(study, y=study.y - curve(study.x))
    form = reduced_form(study, estimation.roles.terms)
    model = RoleModel(form, find_dependence(study.thinned(SCREENING_ROWS)), study)
    names = (study.names(own.columns) for own in model.directions)
    return {
        "traits": traits(form, model.directions).tolist(),
        "relevant": model.relevant.tolist(),
        "accepted": [not set(own).isdisjoint(case.instruments) for own in names],
    }


def fit(tables: pd.DataFrame) -> Odds:
    """The posterior mode, for tables as :func:`describe` gives them."""
    columns = tables[["traits", "relevant", "accepted"]].to_numpy()
    observed = [tuple(map(np.array, row)) for row in columns if len(row[0])]

    def weights(values: Array) -> Odds:
        return Odds._make([*values[:-1], special.expit(values[-1])])

    def loss(values: Array) -> float:
        total, own = np.sum(((values - _PRIOR_MEAN) / _PRIOR_SD) ** 2) / 2, weights(values)
        for described, relevant, accepted in observed:
            each = relevant * odds(described, own) + 1e-300
            some = any_instrument(each.sum(), own)
            total -= np.log(
                some * each[accepted].sum() / each.sum() if accepted.any() else 1 - some
            )
        return float(total)

    return weights(optimize.minimize(loss, np.zeros(len(Odds._fields))).x)


def odds_table(data: Path | None, runs: Path, processes: int) -> pd.DataFrame:
    """The fitted numbers, by the survey that is left out."""
    tables = run_grid(partial(describe, data=data), versions(catalogue(data)), runs, processes)
    surveys = tables["name"].map(survey)
    rows = {left: fit(tables[surveys != left]) for left in [EVERY_STUDY, *surveys.unique()]}
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="left_out"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the real tables; see experiments/studies.py")
    options = parser.parse_args(argv)
    table = odds_table(options.data, options.runs / "discovery/traits", options.jobs)
    write_table(table, options.results / "discovery", "odds")


if __name__ == "__main__":
    main()
