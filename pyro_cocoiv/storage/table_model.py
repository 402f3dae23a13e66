"""Save the model of whole tables: each column's pooled margin and spelling, and the weights."""

from typing import Any, get_args

import numpy as np
import torch

from pyro_cocoiv.data.limits import MAX_FEATURES, MAX_LEVELS
from pyro_cocoiv.model import Model
from pyro_cocoiv.simulation.formulas import Formula
from pyro_cocoiv.simulation.groups import GroupColumn
from pyro_cocoiv.simulation.layout import Field, Role, TableLayout
from pyro_cocoiv.simulation.margins import Margin
from pyro_cocoiv.simulation.program import TableModel
from pyro_cocoiv.simulation.spelling import Spelling, Unit
from pyro_cocoiv.storage.classes import named_class
from pyro_cocoiv.storage.codecs import (
    FLAG,
    LABEL,
    NUMBER,
    TEXT,
    WHOLE,
    Codec,
    many,
    one_of,
    optional,
    record,
)
from pyro_cocoiv.storage.networks import restore
from pyro_cocoiv.training.isolation import isolated

# In the manifest, since a wide table would otherwise put thousands of tiny arrays in the archive.
_NUMBERS = Codec(np.ndarray.tolist, lambda saved: np.array(many(NUMBER).load(saved), float))
_SPELLING = record(
    Spelling,
    dtype=TEXT,
    ordered=FLAG,
    unit=one_of(*get_args(Unit)),
    text=FLAG,
    codes=many(NUMBER),
    labels=many(LABEL),
)
_FIELD = record(
    Field,
    name=LABEL,
    role=one_of(*get_args(Role)),
    margin=record(
        Margin,
        ranks=_NUMBERS,
        knots=_NUMBERS,
        edges=_NUMBERS,
        lattice=many(WHOLE),
        gaps=NUMBER,
        ordered=FLAG,
    ),
    spelling=optional(_SPELLING),
    formula=optional(record(Formula, terms=many(many(WHOLE)), weights=many(NUMBER))),
    group=LABEL,
)
_LAYOUT = record(
    TableLayout,
    fields=many(_FIELD),
    groups=many(record(GroupColumn, name=LABEL, count=WHOLE, spelling=_SPELLING, prefix=TEXT)),
    names=many(LABEL),
    rows=WHOLE,
    weights=LABEL,
)


def table_model(model: type[Model] | None, device: torch.device) -> Codec:
    """The table model, rebuilt on ``device``. ``model`` is the class that the user passed."""

    def dump(own: TableModel) -> Any:
        name = None if type(own) is TableModel else own.qualified_name()
        return {"class": name, "layout": _LAYOUT.dump(own.layout), "weights": own.state_dict()}

    def load(saved: Any) -> TableModel:
        given, layout = None if model is None else model.table_model, _LAYOUT.load(saved["layout"])
        chosen = named_class(TableModel, "model", saved["class"], given)
        cells = max(len(field.margin.edges) for field in layout.fields)
        if cells > 2 * MAX_LEVELS or len(layout.fields) > 2 * MAX_FEATURES:
            raise ValueError("the table model is past the limits")
        with isolated(0, device):
            built = chosen(layout).to(device)
        restore(built, saved["weights"], chosen.__name__)
        return built

    return Codec(dump, load)
