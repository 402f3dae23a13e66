"""Draw the README's picture."""

from pathlib import Path

from matplotlib.figure import Figure

from pyro_cocoiv import CoCoIV, datasets, plots, screen

PICTURE = Path(__file__).parent.parent / "docs" / "example.png"


def main() -> None:
    question = datasets.load_401k(), "p401k", "pira"
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    plots.roles(screen(*question), left).set_title("With nothing declared")
    fit = CoCoIV().fit(*question, instruments=["e401k"])
    plots.effect(fit, right).set_title("With e401k declared")
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    main()
