"""Whose effect an estimate is, in words."""

import numpy as np
from scipy import special

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.compliers import Compliers, binary_feature
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.roles.terms import Split

_RELATED = 0.01
# If more rows than this have their weight capped, the compliers do not all count alike.
_MOSTLY_EQUAL = 0.2


def estimand(study: Study, split: Split, moments: Moments, compliers: Compliers | None) -> str:
    """The average that the instrument columns of ``moments`` give, if effects differ."""
    x, *others = study.schema.treatments
    if others:
        return f"its effect with {' and '.join(str(other.name) for other in others)} held fixed"
    if binary_feature(study, split) is None:
        return f"a weighted average of the effects on those whose {x.name} the instruments move"
    weights = ["how far it moves them"] * (x.kind != "binary")
    if (compliers is None or compliers.capped > _MOSTLY_EQUAL) and _predicted(moments):
        weights.append("how uncertain their controls leave the instrument")
    text = f"the average effect on compliers, whose {x.name} is moved by {study.names(split)[0]}"
    return f"{text}, weighted by {' and '.join(weights)}" if weights else text


def _predicted(moments: Moments) -> bool:
    """Whether the controls or the fixed effects predict the one instrument, by an F test."""
    design, z, used = moments.design, moments.instruments[:, 0], moments.layer.dof - 1
    if used < 0.5:
        return False
    left, dof = np.sum(moments.partial(z) ** 2) + 1e-300, max(1, design.rows - used - 1)
    total = design.root**2 @ (z - design.mean(z)) ** 2
    return bool(special.fdtrc(used, dof, max(total - left, 0) / used / (left / dof)) < _RELATED)
