"""Tables in which no column is an instrument, because each one mixes all the causes."""

from dataclasses import replace
from typing import Literal

import numpy as np

from pyro_cocoiv.datasets.simulation import Simulation, Treatment, as_treatment, assemble, choose
from pyro_cocoiv.regression.linalg import Array, standardized

_INSTRUMENTS = 3
_CONFOUNDED = 4


def mixed(
    rows: int = 5000,
    *,
    seed: int = 0,
    columns: int = 7,
    noise: float = 0.0,
    kind: Literal["valid", "gaussian", "invalid"] = "valid",
    treatment: Treatment = "continuous",
) -> Simulation:
    """Random sums of three instruments and four confounded latents, measured with ``noise``.

    Each instrument is uniform, Laplace, binary or exponential. ``"gaussian"`` ones cannot be
    unmixed, and ``"invalid"`` ones each have a direct effect, so neither kind is identified.
    """
    choose("kind", kind, "valid", "gaussian", "invalid")
    rng = np.random.default_rng(seed)
    shapes = [rng.random, rng.laplace, lambda size: rng.integers(2, size=size), rng.exponential]
    drawn = rng.choice(np.array([rng.normal] if kind == "gaussian" else shapes), _INSTRUMENTS)
    z = standardized(np.column_stack([draw(size=rows) for draw in drawn]).astype(float))
    c, index, baseline = confounded_latents(rng, rows)
    index += z @ rng.uniform(0.4, 0.8, _INSTRUMENTS)
    if kind == "invalid":
        baseline += z @ (rng.choice([-1, 1], _INSTRUMENTS) * rng.uniform(0.3, 1.2, _INSTRUMENTS))
    mixing = rng.normal(size=(_INSTRUMENTS + _CONFOUNDED, columns))
    d = rng.normal(np.hstack([z, c]) @ mixing, noise)
    x = as_treatment(index, treatment, index > np.median(index))
    return replace(assemble(rng, d[:, :0], d, x, baseline), latents=np.hstack([z, c]))


def confounded_latents(rng: np.random.Generator, rows: int) -> tuple[Array, Array, Array]:
    """Clustered latents that share the hidden cause, and its and their parts in x and in y."""
    u, centers = rng.normal(size=rows), rng.normal(size=(_CONFOUNDED, _CONFOUNDED))
    shifts = np.outer(u, rng.uniform(0.3, 0.9, _CONFOUNDED))
    c = rng.normal(rng.choice(centers, rows) + shifts, 0.7)
    x, y = (
        rng.normal(c @ rng.normal(0, spread, _CONFOUNDED) + confounding * u, 0.5)
        for spread, confounding in ((0.4, 1), (0.6, 2))
    )
    return c, x, y
