"""The table of the columns' roles."""

import numpy as np
import pandas as pd

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.profile import profile


def roles_table(study: Study, roles: Roles) -> pd.DataFrame:
    """By covariate: its probability of being an instrument, how it was used, and its profile."""
    table = pd.DataFrame({"instrument_probability": roles.posterior.instrument_probability})
    table["role"] = "unchecked" if roles.posterior.verdict == "unchecked" else "control"
    table.loc[sorted(roles.split), "role"] = "instrument"
    table.loc[sorted(study.controls), "role"] = "control"
    table["declared"] = table.index.isin(study.instruments | study.controls)
    return profiled(study, table)


def profiled(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """A table by position in the schema, ranked and profiled, and put in the user's order."""
    table = table.join(profile(study))
    if len(study.schema.treatments) > 1:
        # No one column gives an effect then. Its F is for the treatment that it moves most.
        table["implied_effect"] = np.nan
        each = (profile(study.focused(j)) for j in range(len(study.schema.treatments)))
        table["first_stage_f"] = np.max([part["first_stage_f"] for part in each], axis=0)
    keys = table.assign(
        open=~table.index.isin(study.held_fixed),
        given=table.index.isin(study.instruments),
        # Probabilities come from draws, so closer ones than this are ranked by strength.
        rounded=table["instrument_probability"].round(3),
    )
    order = keys.sort_values(["open", "given", "rounded", "first_stage_f"], ascending=False).index
    table.insert(3, "rank", order.argsort() + 1)
    rows = dict(zip(study.schema.names, table.to_dict("records"), strict=True))
    unused = {"instrument_probability": 0.0, "role": "unused", "declared": False}
    for rank, name in enumerate(sorted(study.unused, key=str), len(rows) + 1):
        rows[name] = {**unused, "rank": rank}
    return pd.DataFrame([rows[name] for name in study.covariates], study.labels, table.columns)
