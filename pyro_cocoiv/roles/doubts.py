"""Patterns that fit the data as instruments, yet are just what confounding produces.

The likelihood cannot tell them apart, so a share of the posterior is kept for "no instrument".
"""

from collections.abc import Sequence

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import orthonormal
from pyro_cocoiv.roles.blocks import normal_scores
from pyro_cocoiv.roles.selection import SCREENING_ROWS, evaluate
from pyro_cocoiv.roles.sources import Source, Split
from pyro_cocoiv.roles.terms import Term

# In nats: the controls explain about 40% of an instrument's variance.
_ENTANGLED = 0.25
_ENTANGLED_DOUBT = 0.1
_MIN_PROXIES = 3
_FACTOR_GAP = 1.5
_FACTOR_SHARE = 0.85
_PROXY_DOUBT = 0.4


def entangled(sources: Sequence[Source], split: Split) -> float:
    """Instruments strongly tied to the controls.

    Whatever ties them may reach the outcome too, by too little to detect and enough to bias.
    """
    ties = max(source.information(split & source.columns) for source in sources)
    return _ENTANGLED_DOUBT if ties >= _ENTANGLED else 0.0


def proxy_like(
    study: Study, terms: Sequence[Term], sources: Sequence[Source], split: Split
) -> float:
    """A lone block that moves the treatment only through its one common factor.

    That factor is hidden, and may as well be the confounder.
    """
    if len(sources) > 1 or split != sources[0].columns or len(split) < _MIN_PROXIES:
        return 0.0
    study = study.thinned(SCREENING_ROWS)
    design = study.design
    controls = design.basis(evaluate([term for term in terms if not term.columns & split], study.d))
    scores = design.partial(np.hstack([normal_scores(study, j) for j in sorted(split)]), controls)
    variances, axes = np.linalg.eigh(scores.T @ scores)
    own = design.partial(
        evaluate([term for term in terms if term.columns & split], study.d), controls
    )
    x = design.partial(study.x, controls)
    through_factor, in_all = (
        np.sum((orthonormal(m).T @ x) ** 2) for m in (scores @ axes[:, -1:], own)
    )
    # Each term explains this much of x by chance.
    in_all -= own.shape[1] * (x @ x)
    one_factor = variances[-1] > _FACTOR_GAP * variances[-2]
    return _PROXY_DOUBT if one_factor and through_factor > _FACTOR_SHARE * in_all else 0.0
