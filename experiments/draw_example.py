"""Draw the README's picture: a learned response beside the true one."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyro_cocoiv import CoCoIV

PICTURE = Path(__file__).parent.parent / "docs" / "example.png"
_INCOMES = {"Low income": (-1.0, "#1f6fb2"), "High income": (1.0, "#d9822b")}


def sales(price: np.ndarray, income: np.ndarray | float) -> np.ndarray:
    """The true response. Richer buyers care less about the price."""
    return -2 * np.tanh(price) * (1 - income / 2)


def main() -> None:
    cost, income, taste, noise = np.random.default_rng(0).normal(size=(4, 2000))
    price = cost + taste
    frame = pd.DataFrame({"price": price, "cost": cost, "income": income})
    frame["sales"] = sales(price, income) + 2 * taste + noise / 2
    fit = CoCoIV().fit(frame, "price", "sales", instruments=["cost"])

    figure, grid = Figure(figsize=(7, 3.6), layout="constrained"), np.linspace(-3, 3, 100)
    ax = figure.subplots()
    ax.scatter(price, frame["sales"], s=4, color="#c9ced4", label="Observed sales")
    for label, (value, color) in _INCOMES.items():
        band = fit.predict(pd.DataFrame({"price": grid, "income": value}))
        ax.fill_between(grid, band["lower"], band["upper"], color=color, alpha=0.25, linewidth=0)
        ax.plot(grid, band["estimate"], color=color, label=label)
        ax.plot(grid, sales(grid, value), "k--", linewidth=0.8, label="Truth" * (value > 0))
    ax.set(xlim=(-3, 3), ylim=(-5, 5), xlabel="Price", ylabel="Sales")
    figure.legend(frameon=False, loc="outside right center")
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    main()
