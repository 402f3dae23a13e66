"""What an answer gives to whoever writes it up: who is affected, and the usual tables."""

import warnings
from collections.abc import Hashable, Sequence
from copy import copy
from typing import Self

import pandas as pd

from pyro_cocoiv.data.arguments import Names, as_names, require_single
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import POOLED_LABELS, Findings
from pyro_cocoiv.findings.tables import compliance
from pyro_cocoiv.findings.tables.balance import balance
from pyro_cocoiv.findings.tables.coefficients import LinearModel
from pyro_cocoiv.findings.tables.conditional import ConditionalEffect
from pyro_cocoiv.findings.tables.groups import groups_of
from pyro_cocoiv.findings.tables.leave_one_out import leave_one_out
from pyro_cocoiv.findings.tables.subgroups import effects_by
from pyro_cocoiv.moments.specification import Specification, Using, require_using
from pyro_cocoiv.regression.intervals import LEVEL, require_level
from pyro_cocoiv.release import RELEASE
from pyro_cocoiv.support.progress import reported

NO_ROWS = (
    "This needs the fit's rows, and it was saved without them. Open it with "
    "load(path, frame=the_same_table), or save it with rows=True."
)


class WriteUp:
    """Findings, and the further tables that follow from the stages behind them.

    Each table takes the fit's instruments as given, and so has its ``verdict`` as a column, and
    ``valid_only_if`` where the headline interval doubts them. They honour clusters, weights and
    absorbed effects. None of them trains anything, or uses an outcome model or a prior on the
    effect.

    Attributes
    ----------
    findings
        The numbers behind the summary and the report.
    """

    def __init__(self, findings: Findings, estimation: Estimation | None, progress: bool) -> None:
        self.findings, self._estimation, self.progress = findings, estimation, progress

    @property
    def estimation(self) -> Estimation:
        """The values of the stages, which hold the rows. For a loaded fit they are today's.

        Raises
        ------
        InputError
            If the fit was loaded without its rows.

        Warns
        -----
        UserWarning
            If the findings are those of another release.
        """
        if self._estimation is None:
            raise InputError(NO_ROWS)
        if self.findings.release != RELEASE:
            warnings.warn(
                f"This is recomputed from the fit's rows by the rules of release {RELEASE}, and "
                f"its findings are those of release {self.findings.release}.",
                stacklevel=2,
            )
        return self._estimation

    @reported("Estimating")
    def effect_by(
        self,
        column: Hashable,
        *,
        bins: int | None = None,
        using: Using = "both",
        level: float = LEVEL,
        frame: Table | None = None,
        treatment: Hashable | None = None,
    ) -> pd.DataFrame:
        """The effect in each group, in sorted order. ``p_equal`` tests that they are all equal.

        Each interval holds however weak the instruments are in that group.

        Parameters
        ----------
        column
            A control, or with ``frame`` any column that was fixed before the treatment.
        bins
            How many quantile bins to cut numbers into. The default is three, or a group for each
            value if there are at most ten.
        using
            As in :meth:`effect`. ``"linear"`` is textbook 2SLS within each group.
        frame
            The table that was fitted.
        treatment
            Which one, if there are several. The default is the first.
        """
        self._default(level)
        answer = self._about(treatment)
        estimation, study = answer.estimation, answer.estimation.study
        require_single("grouping column", column, pd.DataFrame(columns=study.labels))
        require_modifiers(estimation, [column])
        groups, labels, pooled = groups_of(study, column, bins, frame)
        specification = estimation.specifications[require_using(using)]
        groups = groups[study.complete_positions()] if using == "linear" else groups
        table = answer._judged(effects_by(specification, groups, labels, level))
        table.attrs["treatment"] = study.schema.treatment.name
        table.attrs[POOLED_LABELS] = dict(zip(labels, pooled, strict=True))
        return table

    @reported("Estimating")
    def leave_one_out(
        self, *, using: Using = "both", treatment: Hashable | None = None
    ) -> pd.DataFrame:
        """The ``estimate`` and ``first_stage_f`` without each cluster, or else without each row.

        Up to 500 of the most influential are ``refitted``, and the rest come from the jackknife's
        closed form. With two ways of clustering, the clusters are those of the way with fewer.
        """
        answer = self._about(treatment)
        specification = answer.estimation.specifications[require_using(using)]
        return answer._judged(leave_one_out(answer.estimation.study, specification))

    @reported("Estimating")
    def conditional_effect(self, columns: Names, *, level: float = LEVEL) -> ConditionalEffect:
        """The effect as a smooth function of some controls, with ``predict`` and ``along``."""
        self._default(level)
        estimation, names = self.estimation, as_names(columns)
        require_modifiers(estimation, names)
        if not names or not set(names) <= set(estimation.study.schema.names):
            controls = listed(_controls(estimation))
            raise InputError(f"Name one or more of this fit's controls: {controls}.")
        return ConditionalEffect(estimation, names, self.findings.effect.verdict, level)

    def compliance(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The shares of compliers, always-takers and never-takers."""
        return self._judged(compliance.shares(self._default(level), level))

    def complier_means(self, *, level: float = LEVEL) -> pd.DataFrame:
        """Each control's mean among ``everyone``, and among ``compliers`` with its interval."""
        return self._judged(compliance.complier_means(self._default(level), level))

    def first_stage(
        self, *, level: float = LEVEL, treatment: Hashable | None = None
    ) -> pd.DataFrame:
        """The linear model's regression of the treatment on the instruments and the controls.

        With several treatments and none named, the index has a first level for the treatment.
        """
        if treatment is None and self.findings.others:
            names = self.findings.question.schema.targets[:-1]
            each = [self.first_stage(level=level, treatment=name) for name in names]
            return pd.concat(each, keys=pd.Index(names, tupleize_cols=False), names=["treatment"])
        answer = self._about(treatment)
        return answer._judged(answer._linear(level).first_stage())

    def reduced_form(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The linear model's regression of the outcome on the instruments and the controls."""
        return self._judged(self._linear(level).reduced_form())

    def coefficients(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The linear model's 2SLS coefficients. Only a treatment's is a causal effect."""
        model, specifications = self._linear(level), self.estimation.specifications
        return self._judged(model.second_stage(specifications[specifications.tabled]))

    def balance(self, *, level: float = LEVEL) -> pd.DataFrame:
        """By instrument and control: the control's slope on that instrument alone.

        For a binary instrument that is the difference between its arms' means.
        """
        default = self._default(level)
        return self._judged(balance(default.study, default.split, level))

    def _default(self, level: float) -> Specification:
        """The default specification, if the level is valid and there are instrument columns."""
        require_level(level)
        if not (default := self.estimation.specifications["both"]).split:
            raise InputError(
                "The paper's method tells no instruments from controls; CoCoIV() does."
            )
        return default

    def _linear(self, level: float) -> LinearModel:
        self._default(level)
        specifications = self.estimation.specifications
        stated = specifications[specifications.tabled]
        return LinearModel(stated.study, stated.split, level)

    def _about(self, treatment: Hashable | None) -> Self:
        """This answer with the named treatment in place of the first."""
        names = self.findings.question.schema.targets[:-1]
        if treatment is None or treatment == names[0]:
            return self
        if treatment not in names:
            raise InputError(f"treatment must be one of {listed(names)}, not {treatment!r}.")
        answer, position = copy(self), names.index(treatment) - 1
        answer.findings = self.findings.others[position]
        answer._estimation = self._estimation and self._estimation.others[position]
        return answer

    def _judged(self, table: pd.DataFrame) -> pd.DataFrame:
        effect = self.findings.effect
        table = table.assign(verdict=effect.verdict)
        # A table is read apart from its fit, so it must say what the headline does not assume.
        return table.assign(valid_only_if=_condition(effect)) if effect.doubted else table


def _condition(effect: Effect) -> str:
    one = len(effect.instruments) == 1
    return f"{listed(effect.instruments)} {'is an instrument' if one else 'are instruments'}"


def _controls(estimation: Estimation) -> list[Hashable]:
    """The user's columns that stay controls. Those that are mixed into latents do not."""
    read = estimation.specifications.study
    held = read.names(read.schema.positions - estimation.roles.split)
    return [name for name in held if name in estimation.study.schema.names]


def require_modifiers(estimation: Estimation, names: Sequence[Hashable]) -> None:
    """Refuse columns that an effect cannot be shown by."""
    schema = estimation.study.schema
    for name in (name for name in names if name in schema.coders):
        raise InputError(
            f"{name!r} is an image, and has no values to show an effect by. Choose another control."
        )
    barred = {*schema.targets, *schema.names}
    for name in barred.difference(_controls(estimation)).intersection(names):
        raise InputError(
            f"{name!r} is the treatment or the outcome, or holds an instrument. Within its "
            "values the instruments would not be valid, so choose a control."
        )
