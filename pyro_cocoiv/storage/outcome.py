"""Save an outcome model's draws and rows. The model is its class's name and its attributes."""

from typing import Any, get_args

import pandas as pd

from pyro_cocoiv.data.limits import MAX_ROWS
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.outcomes.inference.sampling import Diagnostics, Inference, Sampler, Used
from pyro_cocoiv.outcomes.posterior import OutcomeDraws
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.outcomes.table import OutcomeTable
from pyro_cocoiv.storage import keys
from pyro_cocoiv.storage.classes import named_class
from pyro_cocoiv.storage.codecs import (
    FLAG,
    LABEL,
    NUMBER,
    SMALL_ARRAY,
    TEXT,
    WHOLE,
    Codec,
    array,
    index,
    many,
    one_of,
    record,
)

SITES = Codec(
    dict, lambda saved: {TEXT.load(k): SMALL_ARRAY.load(v) for k, v in dict(saved).items()}
)
_MAX_COLUMNS = 20_000


def program(given: type[Outcome] | None) -> Codec:
    """An outcome model. Its constructor is not run."""

    def rebuilt(saved: Any) -> Outcome:
        model = object.__new__(
            named_class(Outcome, "outcome_model", TEXT.load(saved["class"]), given)
        )
        vars(model).update(saved["attributes"])
        return model

    return Codec(lambda own: {"class": own.qualified_name(), "attributes": vars(own)}, rebuilt)


def outcome_draws(given: type[Outcome] | None) -> Codec:
    """The draws, with their model. A guide of the user's is not kept."""
    return record(
        OutcomeDraws,
        model=program(given),
        latents=SITES,
        derived=SITES,
        inference=record(Inference, sampler=one_of(*get_args(Sampler))),
        diagnostics=record(
            Diagnostics,
            sampler=one_of(*get_args(Used)),
            holds=FLAG,
            pareto_k=NUMBER,
            divergences=WHOLE,
            widened=NUMBER,
            spread=NUMBER,
        ),
    )


def outcome_table(question: Question) -> Codec:
    """The rows that an outcome model was fitted to, which may be more than the study's."""

    def of(count: int) -> Codec:
        matrix = array(range(MAX_ROWS + 1)[count], range(_MAX_COLUMNS))
        frame = record(
            lambda columns, values: pd.DataFrame(
                values, None, pd.Index(columns, tupleize_cols=False)
            ),
            names=many(LABEL, list).at("columns"),
            values=matrix,
        )
        return record(
            OutcomeTable,
            labels=index(count).at("index"),
            design=keys.design(count, question),
            treatment=array(count),
            outcome=array(count),
            instruments=matrix,
            controls=matrix,
            terms=frame,
            columns=frame,
            levels=Codec(dict, lambda own: {k: many(LABEL).load(v) for k, v in own.items()}).at(
                "labels"
            ),
            own_columns=Codec(dict, lambda own: {k: FLAG.load(v) for k, v in own.items()}),
        )

    return Codec(
        lambda table: {"rows": table.design.rows, **of(table.design.rows).dump(table)},
        lambda saved: of(WHOLE.load(saved["rows"])).load(saved),
    )
