"""Two-step efficient GMM, from linearmodels."""

from typing import Any

import numpy as np

from pyro_cocoiv.moments.linear import Estimate, just_identified
from pyro_cocoiv.moments.moments import Moments


def gmm(moments: Moments, treatment: int = 0) -> Estimate:
    """One treatment's entry of the β that minimises s(β)ᵀ·W·s(β), for s(β) = zᵀ(y − x·β).

    W is linearmodels' robust or clustered weight matrix. The error comes from the design.
    """
    from linearmodels.iv import IVGMM

    x, z, design = moments.x, moments.z, moments.design
    weighting: dict[str, Any] = {"weight_type": "robust"}
    # A weight matrix from hardly more clusters than instruments is noise, or singular.
    if design.clusters is not None and design.units > 2 * z.shape[1]:
        weighting = {"weight_type": "clustered", "clusters": design.clusters}
    fitted: Any = IVGMM(moments.y, None, x / x.std(axis=0), z, **weighting).fit()
    return just_identified(moments, z @ (np.asarray(fitted.weight_matrix) @ (z.T @ x)), treatment)
