"""Save the fitted response: its basis and the posterior of its weights, and no row."""

from typing import Any

from pyro_cocoiv.data.limits import MAX_FEATURES
from pyro_cocoiv.outcomes.process.basis import Basis, Expansion
from pyro_cocoiv.outcomes.process.controls import ControlMap
from pyro_cocoiv.outcomes.process.surface import Margins, Surface
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.regression.waves import Axis
from pyro_cocoiv.storage.codecs import (
    NUMBER,
    SMALL_ARRAY,
    TEXT,
    WHOLE,
    Codec,
    array,
    many,
    optional,
    record,
)
from pyro_cocoiv.storage.outcome import SITES, program

_WEIGHTS = range(2 * MAX_FEATURES)

_AXIS = record(
    Axis,
    columns=SMALL_ARRAY,
    center=SMALL_ARRAY,
    loadings=SMALL_ARRAY,
    focus=array(2),
    spread=NUMBER,
    ends=array(2),
    projection=array(2, _WEIGHTS),
    variances=array(_WEIGHTS),
)
_TERMS = {"axes": many(_AXIS), "terms": array(_WEIGHTS, 3)}
_PROPENSITY = record(
    Expansion, slopes=SMALL_ARRAY, basis=record(Basis, **_TERMS), weights=SMALL_ARRAY
)


def surface(given: type[Outcome] | None) -> Codec:
    """The surface. ``given`` is the user's class, which may be that of another outcome model."""

    def build(**parts: Any) -> Surface:
        built = Surface(**parts)
        size = sum(mean.size for mean in built.sites.values()) + len(built.basis.terms)
        if {len(built.center), len(built.mean), len(built.root), len(built.tilt)} != {size}:
            raise ValueError("the response's weights do not match its features")
        return built

    return record(
        build,
        model=program(given),
        inputs=record(
            ControlMap,
            columns=many(WHOLE, frozenset),
            features=SMALL_ARRAY,
            learned=many(TEXT),
            center=SMALL_ARRAY,
            scale=SMALL_ARRAY,
            treatment=many(NUMBER),
            outcome=many(NUMBER),
        ),
        sites=SITES,
        basis=record(Basis, **_TERMS, propensity=optional(_PROPENSITY)),
        center=SMALL_ARRAY,
        level=NUMBER,
        level_error=NUMBER,
        mean=SMALL_ARRAY,
        root=array(_WEIGHTS, _WEIGHTS),
        tilt=SMALL_ARRAY,
        tilt_error=NUMBER,
        doubt=NUMBER,
        margins=record(Margins, critical=NUMBER, slopes=array(2)),
    )
