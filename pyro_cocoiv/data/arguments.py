"""Check how a question names its columns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.schema import Schema, listed, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.priors import Priors

Names = Iterable[Hashable] | None


def require_single(part: str, name: object, frame: pd.DataFrame) -> None:
    """Refuse several names, or a column's values, in place of one name."""
    if types.is_hashable(name) and (not isinstance(name, tuple) or name in list(frame.columns)):
        return
    if isinstance(name, list | tuple | set | pd.Index) and set(map(str, name)) <= set(
        map(str, frame)
    ):
        raise InputError(
            f"An analysis has one {part}, so give one name and not a list: {listed(name)}. Analyse "
            "several one at a time."
        )
    raise InputError("Give columns by their names in the table, not by their values.")


def treatment_names(treatment: Hashable | Names, frame: pd.DataFrame) -> list[Hashable]:
    """One name or several. A tuple is one name if the frame has a column of that name."""
    if not types.is_list_like(treatment) or (
        isinstance(treatment, tuple) and treatment in list(frame.columns)
    ):
        return [cast(Hashable, treatment)]
    names = list(cast(Iterable[Hashable], treatment))
    array = isinstance(treatment, pd.Series | pd.DataFrame | np.ndarray)
    if not all(map(types.is_hashable, names)) or (
        (array or len(names) == len(frame))
        and (isinstance(treatment, pd.DataFrame) or not set(names) <= set(frame.columns))
    ):
        raise InputError("Give columns by their names in the table, not by their values.")
    if not names:
        raise InputError("treatment is empty. Give the name of a column.")
    for name in (name for j, name in enumerate(names) if name in names[:j]):
        raise InputError(f"The treatment {name!r} is named more than once.")
    return names


def check_several(
    treatments: Sequence[Hashable], instruments: Sequence[Hashable], priors: Priors
) -> None:
    """Refuse what only one treatment allows: a search for instruments, or a prior on the effect."""
    if len(treatments) == 1:
        return
    if not instruments:
        raise InputError(
            f"Several treatments ({listed(treatments)}) need declared instruments, since roles "
            "and candidates= are inferred for one only. Declare at least as many instruments as "
            "treatments, with instruments= (--instruments)."
        )
    if priors.effect is not None:
        raise InputError(
            f"Priors(effect=) is about one treatment, and there are several: {listed(treatments)}."
        )


def cluster_names(cluster: Hashable | Names, frame: pd.DataFrame) -> tuple[Hashable, ...]:
    """No name, one or two. A tuple is one name if the frame has a column of that name."""
    single = types.is_hashable(cluster) and cluster in list(frame.columns)
    names = as_names(cast(Names, [cluster] if single else cluster))
    if len(names) > 2:
        raise InputError("cluster takes the names of one or two columns in the table.")
    return tuple(names)


def as_names(names: Names) -> list[Hashable]:
    """One name or several, each once."""
    if names is None:
        return []
    # A Series of numbers under labels of its own is a mapping too.
    weighted = isinstance(names, pd.Series) and not types.is_integer_dtype(names.index)
    if isinstance(names, Mapping) or (weighted and types.is_float_dtype(names)):
        raise InputError(
            "Give a list of columns, not a mapping. To say how likely each is to be an instrument, "
            "use priors=Priors(instrument={name: probability})."
        )
    try:
        return [names] if isinstance(names, str | int) else list(dict.fromkeys(names))
    except TypeError as error:
        raise InputError(
            "Give columns by their names in the table, not by their values."
        ) from error


def check_priors(priors: Priors, frame: pd.DataFrame, open_columns: set[Hashable]) -> None:
    """Refuse priors about a column whose role is not open."""
    if not isinstance(priors, Priors):
        raise InputError(f"priors must be a Priors, not {type(priors).__name__}.")
    require_columns(frame, priors.instrument)
    for name in (name for name in priors.instrument if name not in open_columns):
        raise InputError(
            f"Priors gives {name!r} a probability, but it is not a covariate whose role is open."
        )


def check_exclusion(priors: Priors, schema: Schema, instruments: Iterable[int]) -> None:
    """Refuse a prior on a direct effect, unless it is of a declared instrument with one slope."""
    columns = {schema.covariates[j].name: schema.covariates[j] for j in instruments}
    for name in priors.exclusion:
        if name not in columns:
            raise InputError(
                f"Priors(exclusion=) names {name!r}, which is not a declared instrument that the "
                "analysis uses."
            )
        if (levels := len(columns[name].levels)) > 2:
            raise InputError(
                f"Priors(exclusion=) names {name!r}, which has {levels:,} levels and so no one "
                "direct effect. It takes instruments that are numbers or have two levels."
            )


def refuse_overlap(parts: Mapping[str, Sequence[Hashable]]) -> None:
    """Refuse a column that has two of these parts."""
    seen: dict[Hashable, str] = {}
    for part, names in parts.items():
        for name in names:
            if seen.setdefault(name, part) != part:
                raise InputError(f"Column {name!r} cannot be both {seen[name]} and {part}.")
