"""The instruments and controls of releases 0.1 to 0.3, which followed from the terms and split."""

import numpy as np

from pyro_cocoiv.storage.legacy.study import Content, feature_mask

Z_COLUMNS = ("z_prediction", "z_contrast")


def implied_plan(content: Content) -> Content:
    """The plan of a fit that saved none. Z joined the fixed instruments unless those were weak."""
    return {
        "fixed": implied_regressors(content),
        "compliers": None,
        "z_columns": list(Z_COLUMNS),
        "z_controls": [],
        "z_refusal": "the instruments are weak" if content["findings"]["effect"]["weak"] else "",
    }


def implied_regressors(content: Content) -> Content:
    """Every term that reads an instrument was one.

    The other columns entered as their features, or as their linear terms if there were fewer than
    five rows for each feature.
    """
    terms, split = content["roles"]["terms"], set(content["roles"]["split"])
    features = np.flatnonzero(~feature_mask(content, split))
    crowded = 5 * len(features) > content["findings"]["rows"]
    controls = [term for term in terms if split.isdisjoint(term["columns"])]
    return {
        "instruments": [term for term in terms if not split.isdisjoint(term["columns"])],
        "controls": [term for term in controls if crowded or not term["linear"]],
        "linear_controls": features[:0] if crowded else features,
    }
