"""The same questions, put to the libraries that a user would otherwise reach for."""

import numpy as np
import pandas as pd

INSTRUMENT = "d0"
_YEARS, _WORKERS_PER_FIRM, _MOVING = 10, 10, 0.05

REGRESSION_SCRIPT = f"""
import sys
import pandas as pd
from linearmodels.iv import IV2SLS

frame = pd.read_csv(sys.argv[1])
controls = frame.drop(columns=["x", "y", "{INSTRUMENT}"]).assign(constant=1)
print(IV2SLS(frame["y"], controls, frame[["x"]], frame[["{INSTRUMENT}"]]).fit().summary)
"""


def panel(rows: int, seed: int = 2000) -> pd.DataFrame:
    """Workers seen for ten years, of whom a few move, and then only to a neighbouring firm."""
    rng, workers = np.random.default_rng(seed), rows // _YEARS
    firms = workers // _WORKERS_PER_FIRM
    moves = rng.choice([-1, 0, 1], (workers, _YEARS), p=[_MOVING / 2, 1 - _MOVING, _MOVING / 2])
    firm = ((rng.integers(firms, size=(workers, 1)) + moves.cumsum(axis=1)) % firms).ravel()
    worker = np.repeat(np.arange(workers), _YEARS)
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm]
    z, first, second, confounder = rng.normal(size=(4, len(worker)))
    x = rng.normal(z + first + confounder + effects)
    columns = {"x": x, "y": rng.normal(x + first + second + confounder + effects)}
    columns |= {INSTRUMENT: z + effects, "d1": first, "d2": second}
    return pd.DataFrame(columns).assign(worker=worker, firm=firm, weight=rng.uniform(1, 3, len(x)))


def linearmodels_2sls(frame: pd.DataFrame) -> float:
    """The estimate, once its interval has been worked out too."""
    from linearmodels.iv import IV2SLS

    controls = _controls(frame).assign(constant=1)
    result = IV2SLS(frame["y"], controls, frame[["x"]], frame[[INSTRUMENT]]).fit()
    return float(result.conf_int().loc["x"].mean())


def ortho_iv(frame: pd.DataFrame) -> float:
    """econml's OrthoIV with LightGBM for every nuisance, on three folds as ours are."""
    from econml.iv.dml import OrthoIV
    from lightgbm import LGBMRegressor

    models = {f"model_{name}_xw": LGBMRegressor(verbose=-1) for name in "ytz"}
    estimator = OrthoIV(**models, cv=3, random_state=0)
    estimator.fit(frame["y"], frame["x"], Z=frame[INSTRUMENT], W=_controls(frame))
    return float(np.mean(estimator.ate_interval()))


def pyfixest_iv(frame: pd.DataFrame, weights: str | None) -> float:
    """The estimate on a :func:`panel`, by the solver that it offers for sparse links."""
    import pyfixest

    formula = f"y ~ d1 + d2 | worker + firm | x ~ {INSTRUMENT}"
    demeaner = pyfixest.LsmrDemeaner()
    result = pyfixest.feols(formula, frame, vcov="hetero", weights=weights, demeaner=demeaner)
    return float(result.coef()["x"])


def _controls(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=["x", "y", INSTRUMENT])
