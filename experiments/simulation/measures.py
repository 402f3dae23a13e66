"""What a simulated table is scored on, and the Gaussian copula that it is compared with."""

import numpy as np
import pandas as pd
from scipy import stats

from experiments.runner import Record

CLOSE = 0.08


def gaussian_copula(frame: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    """Normal scores with the table's correlations, sent through each column's own values."""
    codes = frame.apply(lambda column: pd.factorize(column, sort=True)[0])
    scores = stats.norm.ppf(codes.rank() / (len(frame) + 1))
    correlations = np.nan_to_num(pd.DataFrame(scores).corr().to_numpy())
    np.fill_diagonal(correlations, 1.0)
    normal = np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(correlations)), correlations, rows, method="eigh", check_valid="ignore"
    )
    places = (stats.norm.cdf(normal) * len(frame)).astype(int).clip(max=len(frame) - 1)
    return pd.DataFrame(
        {
            name: frame[name].iloc[np.argsort(codes[name].to_numpy())[places[:, j]]].array
            for j, name in enumerate(frame)
        }
    )


def impossible(real: pd.Series, drawn: pd.Series) -> int:
    """How many values are out of range, fractions of whole numbers, or unseen labels or gaps."""
    wrong = drawn.isna() & real.notna().all()
    if real.nunique() <= 2 or not pd.api.types.is_numeric_dtype(real):
        return int((wrong | (drawn.notna() & ~drawn.isin(real))).sum())
    fraction = (drawn % 1 > 0) & (real.dropna() % 1 == 0).all()
    return int((wrong | fraction | (drawn < real.min()) | (drawn > real.max())).sum())


def likeness(real: pd.DataFrame, drawn: pd.DataFrame) -> Record:
    """The impossible values, the worst gap in a share of zeros, and the rank correlations' gaps."""
    numbers = [
        table.select_dtypes(["number", "bool"]).astype(float)
        for table in (real, drawn[real.columns])
    ]
    zeros = np.subtract(*((table == 0).mean() for table in numbers)).abs()
    first, second = (table.rank().corr().to_numpy() for table in numbers)
    gaps = np.abs(first - np.nan_to_num(second))[np.triu_indices(len(first), 1)]
    gaps = gaps[~np.isnan(gaps)]
    return {
        "impossible": sum(impossible(real[name], drawn[name]) for name in real),
        "zeros": zeros.max(),
        "correlations": np.mean(gaps <= CLOSE),
        "worst_correlation": gaps.max(),
    }
