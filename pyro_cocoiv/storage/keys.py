"""Format 9, key by key.

The keys are the format, and the classes are not. After renaming a field, point its key at the new
name with ``.at``. Adding, removing or reinterpreting a key needs a new version, and a step in
``legacy``.
"""

from types import SimpleNamespace
from typing import Any, get_args

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.limits import MAX_BYTES
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.findings.effect import Effect, Rival
from pyro_cocoiv.findings.findings import Contribution, Details, Findings, Hinge, Latents, Slopes
from pyro_cocoiv.images.program import ImageSpec
from pyro_cocoiv.moments.compliers import Compliers
from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.moments.instrument_map import InstrumentMap, Regression
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.roles.reading import Verdict
from pyro_cocoiv.roles.terms import Linear, Polynomial, Powers, Product, Squashed, Step
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.storage.codecs import (
    FLAG,
    LABEL,
    NUMBER,
    SMALL_ARRAY,
    TEXT,
    WHOLE,
    Codec,
    array,
    index,
    many,
    one_of,
    optional,
    record,
    table,
    variant,
)
from pyro_cocoiv.training.image_alignment import Alignment
from pyro_cocoiv.training.image_coder import PixelScale
from pyro_cocoiv.training.representation import Representation

VERSION = 9

_MAX_REFERENCES = 4097
_MAX_LATENTS = 1000
_POSITIONS = many(WHOLE, frozenset)
_INTERVAL = many(NUMBER)
_BOUNDED = table(estimate=NUMBER, lower=NUMBER, upper=NUMBER)

_COLUMN = record(
    Column,
    name=LABEL,
    kind=one_of("continuous", "binary", "categorical", "coded", "image"),
    levels=many(LABEL),
    center=NUMBER,
    scale=NUMBER,
    has_gaps=FLAG,
    counted=FLAG,
    arms=many(TEXT),
    withheld=many(WHOLE),
)
QUESTION = record(
    Question,
    columns=record(
        Schema,
        covariates=many(_COLUMN),
        treatments=many(_COLUMN),
        outcome=_COLUMN,
        missing=Codec(
            dict, lambda saved: {name: many(LABEL).load(own) for name, own in dict(saved).items()}
        ),
    ).at("schema"),
    design=record(
        Grouping,
        cluster=many(LABEL),
        weights=LABEL,
        absorb=many(LABEL),
        time=LABEL,
        frequency=LABEL,
        unit=LABEL,
        exact=many(LABEL),
        verbatim=FLAG,
    ).at("grouping"),
    instruments=_POSITIONS,
    controls=_POSITIONS,
    candidates=_POSITIONS,
    # Only what the user changed, by its public name, so that today's rules get today's defaults.
    priors=Codec(lambda priors: priors.changes, lambda changes: Priors(**changes)),
    covariates=many(LABEL),
    unused=Codec(dict, dict),
    left_out=many(LABEL),
    missing_codes=many(TEXT),
    complete=many(LABEL),
    given=many(TEXT),
    doses=many(LABEL),
)

_TEST = optional(record(ChiSquaredTest, statistic=NUMBER, dof=WHOLE, p_value=NUMBER))
_EFFECT = record(
    Effect,
    verdict=one_of(*get_args(Verdict)),
    reason=TEXT,
    estimate=optional(NUMBER),
    interval=_INTERVAL,
    confidence_set=many(_INTERVAL),
    instruments=many(LABEL),
    std_error=optional(NUMBER),
    conditional_interval=optional(_INTERVAL),
    rivals=many(
        record(
            Rival,
            columns=many(LABEL),
            probability=optional(NUMBER),
            estimate=NUMBER,
            interval=_INTERVAL,
        )
    ),
    first_stage_f=optional(NUMBER),
    weak=FLAG,
    overidentification=_TEST,
    p_value=optional(NUMBER),
    conditional_p_value=optional(NUMBER),
    breakdown=optional(NUMBER),
    probability=optional(NUMBER),
    estimand=TEXT,
    varies_with=many(LABEL),
    pooled_f=optional(NUMBER),
    method=one_of("Wald", "Anderson-Rubin", "wild bootstrap", "posterior"),
)
_LATENTS = record(
    lambda table, loadings, histograms: Latents(
        table, loadings.set_axis(table.index, axis=1), histograms
    ),
    table=table(
        candidate=FLAG,
        non_gaussianity=NUMBER,
        dependence=NUMBER,
        skewness=NUMBER,
        kurtosis=NUMBER,
        estimate=NUMBER,
        lower=NUMBER,
        upper=NUMBER,
    ),
    loadings=table(),
    histograms=SMALL_ARRAY,
)
UNMIXING = optional(
    record(
        Unmixing,
        center=SMALL_ARRAY,
        weights=SMALL_ARRAY,
        denoising=SMALL_ARRAY,
        candidates=WHOLE,
        non_gaussianity=SMALL_ARRAY,
        dependence=SMALL_ARRAY,
        inflation=SMALL_ARRAY,
        lost=WHOLE,
    )
)
OPTIONS = Codec(dict, lambda saved: {TEXT.load(k): TEXT.load(v) for k, v in dict(saved).items()})
DIGESTS = OPTIONS
SEALED = Codec(
    lambda sealed: np.frombuffer(sealed, np.uint8),
    lambda saved: array(range(MAX_BYTES)).load(saved).tobytes(),
)
_DROPPED = Codec(dict, lambda saved: {TEXT.load(k): WHOLE.load(v) for k, v in dict(saved).items()})


def findings(question: Question) -> Codec:
    """The findings as they were reported."""

    def build(roles: pd.DataFrame, **rest: Any) -> Findings:
        by_column = rest["latents"] is None
        return Findings(
            question, roles=roles.set_axis(question.labels) if by_column else roles, **rest
        )

    return record(
        build,
        release=TEXT,
        rows=WHOLE,
        units=many(WHOLE),
        dropped=_DROPPED,
        effect=_EFFECT,
        roles=table(
            instrument_probability=NUMBER,
            role=TEXT,
            declared=FLAG,
            rank=WHOLE,
            first_stage_f=NUMBER,
            implied_effect=NUMBER,
            predictability=NUMBER,
        ),
        comparisons=_BOUNDED,
        additions=optional(table(kind=TEXT, term=TEXT, shift=NUMBER, responsible=FLAG)),
        learned=optional(
            record(
                Contribution,
                first_stage_f=optional(NUMBER),
                error_ratio=optional(NUMBER),
                refusal=TEXT,
                first_stage_share=optional(NUMBER),
                precision_share=optional(NUMBER),
            )
        ),
        hangs_on=optional(
            record(Hinge, name=optional(TEXT), rows=WHOLE, estimate=NUMBER, first_stage_f=NUMBER)
        ),
        others=Codec(
            lambda others: [findings(other.question).dump(other) for other in others],
            lambda saved: tuple(
                findings(question.focused(j)).load(other) for j, other in enumerate(saved, 1)
            ),
        ),
        outcome_model=optional(TEXT),
        notes=many(TEXT),
        endogeneity=_TEST,
        latents=optional(_LATENTS),
        details=optional(
            record(
                Details, first_stage=optional(table()), balance=optional(table()), draws=SMALL_ARRAY
            )
        ),
        curved=FLAG,
        shape=optional(
            record(
                Slopes,
                mean_slope=NUMBER,
                interval=_INTERVAL,
                weighted_slope=NUMBER,
                doubt=NUMBER,
                modifier=LABEL,
            )
        ),
        response=optional(_BOUNDED),
        response_by=optional(_BOUNDED),
        spread=optional(NUMBER),
    )


_LINEAR = record(Linear, features=SMALL_ARRAY, center=SMALL_ARRAY, weights=SMALL_ARRAY)
_FACTOR = Codec(lambda factor: _TRANSFORM.dump(factor), lambda saved: _TRANSFORM.load(saved))
_TRANSFORM: Codec = variant(
    linear=(Linear, _LINEAR),
    polynomial=(
        Polynomial,
        record(Polynomial, feature=WHOLE, values=SMALL_ARRAY, ranks=SMALL_ARRAY, degree=WHOLE),
    ),
    powers=(Powers, record(Powers, base=_LINEAR, degree=WHOLE)),
    squashed=(Squashed, record(Squashed, base=_LINEAR, center=SMALL_ARRAY)),
    step=(Step, record(Step, feature=WHOLE, threshold=NUMBER)),
    product=(Product, record(Product, first=_FACTOR, second=_FACTOR)),
)
_REGRESSION = record(
    Regression, transforms=many(_TRANSFORM), slopes=SMALL_ARRAY, intercept=SMALL_ARRAY
)
INSTRUMENT_MAP = optional(
    record(
        InstrumentMap,
        names=many(TEXT),
        index=_REGRESSION,
        centering=optional(_REGRESSION),
        learned=many(TEXT),
        compliers=optional(record(Compliers, feature=WHOLE, share=NUMBER, capped=NUMBER)),
        level_features=optional(SMALL_ARRAY),
        level_effects=optional(SMALL_ARRAY),
        leaves_out=FLAG,
        merges=optional(SMALL_ARRAY),
    )
)
SETTINGS = record(
    Settings,
    method=TEXT,
    split=TEXT,
    z_dim=optional(WHOLE),
    c_dim=optional(WHOLE),
    hidden=optional(WHOLE),
    components=WHOLE,
    prediction_weight=NUMBER,
    information_weight=NUMBER,
    information_form=TEXT,
    standardize=FLAG,
    folds=WHOLE,
    epochs=WHOLE,
    pretrain_epochs=WHOLE,
    patience=WHOLE,
    epoch_steps=optional(WHOLE),
    batch_size=optional(WHOLE),
    learning_rate=NUMBER,
    weight_decay=NUMBER,
    draws=WHOLE,
    joint_head_depth=WHOLE,
)
IMAGE_SPEC = record(
    ImageSpec,
    channels=WHOLE,
    height=WHOLE,
    width=WHOLE,
    is_instrument=FLAG,
    treatments=WHOLE,
    instruments=WHOLE,
    controls=WHOLE,
    code_dim=WHOLE,
)
IMAGE_ENCODING = record(
    dict,
    size=many(WHOLE),
    pixel_scale=record(PixelScale, center=SMALL_ARRAY, spread=SMALL_ARRAY, peak=NUMBER),
    alignment=record(Alignment, centers=SMALL_ARRAY, maps=SMALL_ARRAY, inflation=SMALL_ARRAY),
    seed=WHOLE,
)
FEATURES = many(WHOLE)
HISTORY = table()


def references(question: Question) -> Codec:
    """For each fold, the covariates whose Z stands for that of a random row."""
    return many(array(range(_MAX_REFERENCES), question.schema.width))


def design(count: int, question: Question) -> Codec:
    """The clusters, weights and absorbed groups of so many rows."""
    return record(
        lambda **parts: SamplingDesign(count, **parts),
        clusters=optional(array(count)),
        crossed=optional(array(count)),
        weights=optional(array(count)),
        absorbed=optional(array(count, len(question.grouping.absorb))),
    )


def rows(count: int, question: Question) -> Codec:
    """Everything that has a value for each row."""
    columns = record(
        lambda columns, values: pd.DataFrame(values, columns=columns),
        names=many(TEXT, list).at("columns"),
        values=array(count, range(_MAX_LATENTS)),
    )
    return record(
        SimpleNamespace,
        covariates=array(count, question.schema.width).at("d"),
        treatments=array(count, len(question.schema.treatments)),
        outcome=array(count).at("y"),
        labels=index(count).at("index"),
        design=design(count, question),
        groups=optional(array(count, len(question.grouping.absorb))),
        cluster_labels=optional(index(range(count + 1))),
        fingerprints=optional(array(count, len(question.schema.images))),
        fold=array(count),
        learned=record(Representation, instruments=columns, controls=columns).at("representation"),
    )
