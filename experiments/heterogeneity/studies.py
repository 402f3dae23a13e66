"""One job of each study."""

import numpy as np
from econml.iv.dr import LinearDRIV
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from experiments.heterogeneity.designs import GROUPED, SMOOTH, Varied
from experiments.runner import Record
from pyro_cocoiv import screen


def by_group(design: str, seed: int) -> Record:
    """Whether each group's interval covers, and whether equality is rejected at 5%."""
    truth = GROUPED[design](np.random.default_rng(seed))
    frame = truth.frame
    table = screen(frame, "x", "y", instruments="z", **truth.design).effect_by("group", frame=frame)
    effects = frame.assign(effect=truth.effects).groupby("group")["effect"].mean().to_numpy()
    covered = (table["lower"] <= effects) & (effects <= table["upper"])
    return {
        **{f"covered_{place + 1}": float(own) for place, own in enumerate(covered)},
        "rejected": float(table["p_equal"].iloc[0] < 0.05),
    }


def conditional(design: str, seed: int) -> Record:
    """The root mean squared error over the rows, beside econml's, and the share covered."""
    truth = SMOOTH[design](np.random.default_rng(seed))
    answer = screen(truth.frame, "x", "y", instruments="z", seed=seed, **truth.design)
    found = answer.conditional_effect("w").predict(truth.frame)
    record = {
        "error": np.sqrt(np.mean((found["estimate"] - truth.effects) ** 2)),
        "covered": np.mean((found["lower"] <= truth.effects) & (truth.effects <= found["upper"])),
    }
    # econml has no fixed effects.
    if not truth.design:
        record |= {f"econml_degree_{k}": _econml_error(truth, k, seed) for k in (1, 3)}
    return record


def _econml_error(truth: Varied, degree: int, seed: int) -> float:
    """``LinearDRIV`` with the raw instrument, a polynomial effect and cubic nuisance models."""
    frame, cubic = truth.frame, make_pipeline(PolynomialFeatures(3), LinearRegression())
    fitted = LinearDRIV(
        **dict.fromkeys(["model_y_xw", "model_t_xw", "model_z_xw", "model_tz_xw"], cubic),
        flexible_model_effect=LinearRegression(fit_intercept=False),
        featurizer=PolynomialFeatures(degree, include_bias=False),
        cv=5,
        random_state=seed,
    ).fit(frame["y"], frame["x"], Z=frame["z"], X=frame[["w"]], W=frame[["other"]], inference=None)
    return float(np.sqrt(np.mean((fitted.effect(frame[["w"]]) - truth.effects) ** 2)))
