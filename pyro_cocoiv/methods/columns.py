"""The default method: some of the columns are instruments, and the rest are controls."""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.additions import additions_table, contribution, departure
from pyro_cocoiv.findings.estimand import estimand
from pyro_cocoiv.findings.estimation import Estimation, Method
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.findings.tables.leave_one_out import hinge
from pyro_cocoiv.moments.diagnostics import endogeneity
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.flexible import Flexible, flexible
from pyro_cocoiv.moments.heterogeneity import by_column
from pyro_cocoiv.moments.instrument_map import InstrumentMap
from pyro_cocoiv.moments.learned import with_networks
from pyro_cocoiv.moments.specification import Specification, Specifications, Using
from pyro_cocoiv.moments.stated import Columns, with_leniency
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.identification import Roles, identify_on_safe_rows
from pyro_cocoiv.roles.nonlinearity import Nonlinearity
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.terms import Split
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training.representation import Representation

_NO_Z = (
    "There is no Z: screen() trains no networks, and nor does a fit with very few rows or "
    "clusters, or with thousands of judges."
)
_LEANS = (
    "With so many instruments, 2SLS leans towards OLS by over a standard error. The interval does "
    'not, and nor do effect("ujive") and effect("liml").'
)


class ColumnSplit(Method):
    """Z reads the instrument columns and C the rest. Both are cross-fitted."""

    def identify(self, prepare: Preparer, unmixing: Unmixing | None = None) -> tuple[Study, Roles]:
        return identify_on_safe_rows(prepare)

    def network_spec(self, study: Study, roles: Roles, settings: Settings) -> Spec:
        return Spec.split(study.schema, settings, roles.split)

    def specify(self, study: Study, roles: Roles, representation: Representation) -> Specifications:
        if not roles.split:
            return Specifications.none(study, roles.posterior.reason)
        shown, columns = with_leniency(study), Columns.of(study, roles.split)
        linear = columns.first_stage(study)
        textbook = _textbook(study, columns, linear)
        compared = by_column(study, roles.terms, roles.split)
        fixed, curve = _fixed_model(study, roles, columns, linear, compared)

        def specified(model: Flexible) -> Specification:
            plain = Specification.indexed(shown, roles.split, model.stage, model.index)
            words = estimand(shown, roles.split, model.stage.moments, model.compliers)
            plain = replace(plain, nonlinearity=curve, by_column=compared, estimand=words)
            return replace(plain, remark=departure(study, model, plain, textbook))

        model = with_networks(fixed, representation)
        choices: dict[Using, Specification | str] = {"terms": specified(fixed), "linear": textbook}
        choices["both"] = default = specified(model) if model.learned else choices["terms"]
        assert isinstance(default, Specification)
        choices["z"] = _learned_alone(default, representation)
        return Specifications(shown, choices, model)

    def annotate(self, estimation: Estimation, findings: Findings) -> Findings:
        specifications = estimation.specifications
        if specifications.model is None:
            return findings
        textbook = specifications.get("linear")
        return replace(
            findings,
            endogeneity=None if textbook is None else endogeneity(textbook.moments),
            additions=additions_table(estimation, specifications.model, findings.effect),
            learned=contribution(estimation, specifications.model),
            hangs_on=hinge(estimation.study, specifications["both"]),
        )

    def instrument_map(self, estimation: Estimation) -> InstrumentMap | None:
        if (model := estimation.specifications.model) is None:
            return None
        study, learned = estimation.study, estimation.representation.table
        return InstrumentMap.of(study, Columns.of(study, estimation.roles.split), model, learned)

    def varying(self, estimation: Estimation) -> Specification:
        """It has no curve in x, since an effect that varies with a control can pass for one."""
        study, split = estimation.study, estimation.roles.split
        columns = Columns.of(study, split)
        stage = _with_exclusion(study, columns.first_stage(study), study.y)
        model = flexible(study, columns, stage, wary=False)
        model = with_networks(model, estimation.representation, wary=False)
        return Specification.indexed(study, split, model.stage, model.index)


def _with_exclusion(study: Study, linear: FirstStage, outcome: Array) -> FirstStage:
    """The ``linear`` model of this outcome, under the prior on the instruments' direct effects."""
    if outcome is linear.moments.outcome and not study.priors.exclusion:
        return linear
    mean, direct = study.direct_effects
    return replace(linear, moments=replace(linear.moments, outcome=outcome - mean, direct=direct))


def _fixed_model(
    study: Study,
    roles: Roles,
    columns: Columns,
    linear: FirstStage,
    compared: list[tuple[Split, Array]],
) -> tuple[Flexible, Nonlinearity | None]:
    """The model without the networks, and the treatment's curve as its instruments weigh it."""

    def without(curve: Nonlinearity | None) -> Flexible:
        y = study.y if curve is None else study.y - curve(study.x)
        return flexible(study, columns, _with_exclusion(study, linear, y))

    model = without(curve := roles.nonlinearity)
    # Inferred roles rest on the curve, so they keep it.
    if curve is None or not curve.weight or not study.instruments:
        return model, curve
    # A curve in a control that the roles' terms missed can pass for one in the treatment.
    z, w = Regressors.of(study, roles.terms, roles.split).values(study)
    again = curve.weighed(study.x, study.y, z, np.hstack([w, model.curves]), study.design)
    trial = Specification.indexed(study, roles.split, model.stage, model.index)
    if replace(trial, by_column=compared).contradicted:
        # Instruments that contradict each other vouch for nothing.
        again = replace(again, weight=0.0, doubt=1.0)
    return model if again.weight == curve.weight else without(again), again


def _textbook(whole: Study, columns: Columns, linear: FirstStage) -> Specification | str:
    """:func:`stated_model` on the rows that have every column, or why that cannot be."""
    try:
        study = whole.complete_rows()
        linear = linear if study is whole else columns.first_stage(study)
        return stated_model(study, columns, linear)
    except InputError as refusal:
        return str(refusal)


def stated_model(study: Study, columns: Columns, linear: FirstStage) -> Specification:
    """Textbook 2SLS, from its ``linear`` first stage. Raises ``InputError`` if it has none."""
    split = columns.split
    stated = Specification.stated(with_leniency(study), split, linear)
    schema = study.schema
    compared = [(frozenset([j]), study.d[:, schema.values([j])]) for j in split - {schema.coded}]
    kinds = [schema.covariates[j].kind for j in split]
    tested = len(split) > 1 or kinds == ["categorical"]
    words = estimand(stated.study, split, stated.moments, None)
    leans = abs(stated.slope.value - stated.score.estimates[0]) > stated.slope.std_error
    return replace(
        stated, by_column=compared if tested else (), estimand=words, remark=_LEANS * bool(leans)
    )


def _learned_alone(default: Specification, representation: Representation) -> Specification | str:
    """The default with Z as its only instruments, and with what C predicts among the controls."""
    if representation.instruments.empty:
        return _NO_Z
    moments = default.stage.moments.with_instruments(representation.instruments.to_numpy())
    controls = representation.controls.to_numpy()
    # So wide a prior is flat, and spares a second copy of the linear controls.
    layer = moments.layer.shrunk(moments.layer.residual(moments.design.within(controls)))
    stage = FirstStage(moments.with_layer(layer))
    try:
        alone = Specification.indexed(default.study, default.split, stage, stage.index)
    except InputError as refusal:
        return str(refusal)
    return replace(alone, nonlinearity=default.nonlinearity, estimand=default.estimand)
