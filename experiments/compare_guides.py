"""Compare guides on three problems: two where the guide changes the answer, and a plain table."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal
from sklearn.datasets import load_digits

from experiments.designs import FIRST_SEED
from experiments.outcomes import cases
from experiments.runner import argument_parser, write_table
from guides.flow import FlowGuide
from guides.full_rank import FullRankGuide
from guides.linear_image import PixelGuide
from guides.structured import StructuredGuide
from models.effect_by_group import EffectByGroup
from pyro_cocoiv import CoCoIV, Guide, compare, datasets

GUIDES = (Guide, FullRankGuide, FlowGuide, StructuredGuide)
_ANSWER = ["estimate", "lower", "upper", "error", "seconds", "failure"]


def images(options: argparse.Namespace) -> pd.DataFrame:
    """The instrument is valid given a digit, of which the table has only a picture.

    The pictures are Alpaydin and Kaynak's handwritten digits, which come with scikit-learn.
    """
    digits, rng = load_digits(), np.random.default_rng(FIRST_SEED)
    chosen = rng.integers(len(digits.target), size=options.rows)
    size = (digits.target[chosen] - 4.5) / digits.target.std()
    own, hidden, noise = rng.normal(size=(3, options.rows))
    frame = pd.DataFrame({"z": own + size, "picture": list(digits.images[chosen])})
    frame["x"] = frame["z"] + hidden
    frame["y"] = frame["x"] + size + hidden + noise / 2
    table = _compared(
        frame, 1.0, options, guides=[Guide, PixelGuide], instruments="z", images="picture"
    )
    return table.set_index(["guide", "seed"])[_ANSWER]


def hierarchy(options: argparse.Namespace) -> pd.DataFrame:
    """Twenty sites, whose effects have a spread of 0.3."""
    truth = cases.drawn("sites", FIRST_SEED, options.rows // 2)
    table = _compared(
        truth.frame,
        truth.effect,
        options,
        seeds=[0],
        outcome_models=[EffectByGroup("site")],
        inferences=["laplace", AutoNormal, AutoMultivariateNormal, "svi", "auto", "nuts"],
        instruments="z",
    )
    scores = ["method", "holds", "nuts_gap", "nuts_spread", "worst_gap", "worst_site"]
    return table.set_index("inference")[[*scores, *_ANSWER]]


def plain(options: argparse.Namespace) -> pd.DataFrame:
    """The paper's design, with four guides for Z and C."""
    truth = datasets.paper(options.rows, seed=2000)
    table = _compared(truth.frame, truth.effect, options, guides=GUIDES)
    return table.drop(columns="model").set_index(["guide", "seed"])


def _compared(
    frame: pd.DataFrame, truth: float, options: argparse.Namespace, **varied: Any
) -> pd.DataFrame:
    return compare(
        frame,
        "x",
        "y",
        estimator=CoCoIV(epochs=options.epochs),
        truth=truth,
        jobs=options.jobs,
        scheduler=options.scheduler,
        **{"seeds": range(options.seeds), **varied},
    )


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (images, hierarchy, plain)}
    parser = argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=CoCoIV().settings.epochs)
    options = parser.parse_args(argv)
    for name in options.parts:
        write_table(parts[name](options), options.results / "guides", name)


if __name__ == "__main__":
    main()
