"""What an answer gives to whoever writes it up: who is affected, and the usual tables."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import pandas as pd

from pyro_cocoiv.appendix.balance import balance
from pyro_cocoiv.appendix.coefficients import LinearModel
from pyro_cocoiv.appendix.compliance import Compliance
from pyro_cocoiv.appendix.conditional import ConditionalEffect
from pyro_cocoiv.appendix.groups import groups_of
from pyro_cocoiv.appendix.subgroups import effects_by
from pyro_cocoiv.data.arguments import Names, as_names, require_single
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.instruments import Using, require_using
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.progress import reported
from pyro_cocoiv.regression.design import LEVEL


class WriteUp(ABC):
    """Each table takes the fit's instruments as given, and so has its ``verdict`` as a column.

    They honour clusters, weights and absorbed effects. None of them trains anything, or uses an
    outcome model or a prior on the effect.
    """

    @property
    @abstractmethod
    def analysis(self) -> Analysis:
        """The estimate stage, with its rows."""

    @abstractmethod
    def _verdict(self) -> str: ...

    @reported("Estimating")
    def effect_by(
        self,
        column: Hashable,
        *,
        bins: int | None = None,
        using: Using = "both",
        level: float = LEVEL,
        frame: Table | None = None,
    ) -> pd.DataFrame:
        """The effect in each group, in sorted order. ``p_equal`` tests that they are all equal.

        Where the instruments are weak or rare in a group, its interval is Anderson-Rubin's.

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
        """
        analysis = self._checked(level)
        require_single("grouping column", column, pd.DataFrame(columns=analysis.source.labels))
        self._require_modifiers(analysis, [column])
        groups, labels = groups_of(analysis.source, column, bins, frame)
        return self._judged(effects_by(analysis, groups, labels, require_using(using)))

    @reported("Estimating")
    def conditional_effect(self, columns: Names, *, level: float = LEVEL) -> ConditionalEffect:
        """The effect as a smooth function of some controls, with ``predict`` and ``along``."""
        analysis, names = self._checked(level), as_names(columns)
        self._require_modifiers(analysis, names)
        if not names or not set(names) <= set(analysis.source.schema.names):
            controls = self._controls(analysis)
            raise InputError(f"Name one or more of this fit's controls: {listed(controls)}.")
        return ConditionalEffect(analysis, names, self._verdict())

    def compliance(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The shares of compliers, always-takers and never-takers."""
        return self._judged(Compliance(self._checked(level)).shares())

    def complier_means(self, *, level: float = LEVEL) -> pd.DataFrame:
        """Each control's mean among ``everyone``, and among ``compliers`` with its interval."""
        return self._judged(Compliance(self._checked(level)).means())

    def first_stage(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The linear model's regression of the treatment on the instruments and the controls."""
        return self._judged(self._linear(level).first_stage())

    def reduced_form(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The linear model's regression of the outcome on the instruments and the controls."""
        return self._judged(self._linear(level).reduced_form())

    def coefficients(self, *, level: float = LEVEL) -> pd.DataFrame:
        """The linear model's 2SLS coefficients. Only the treatment's is a causal effect."""
        return self._judged(self._linear(level).second_stage())

    def balance(self, *, level: float = LEVEL) -> pd.DataFrame:
        """By instrument and control: the control's slope on that instrument alone.

        For a binary instrument that is the difference between its arms' means.
        """
        analysis = self._checked(level)
        return self._judged(balance(analysis.study, analysis.found.split))

    def _linear(self, level: float) -> LinearModel:
        analysis = self._checked(level)
        return LinearModel(analysis.study, analysis.found.split)

    def _checked(self, level: float) -> Checked:
        if not isinstance(analysis := self.analysis, Checked):
            raise InputError(
                "The paper's method tells no instruments from controls; CoCoIV() does."
            )
        if not analysis.found.split:
            raise analysis.headline().missing()
        return analysis.at(level)

    def _judged(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(verdict=self._verdict())

    @staticmethod
    def _controls(analysis: Checked) -> Sequence[Hashable]:
        source = analysis.source
        mixed = analysis.found.unmixing is not None
        return source.names(
            source.controls if mixed else source.schema.positions - analysis.found.split
        )

    def _require_modifiers(self, analysis: Checked, names: Sequence[Hashable]) -> None:
        schema = analysis.source.schema
        barred = {schema.treatment.name, schema.outcome.name, *schema.names}
        for name in barred.difference(self._controls(analysis)).intersection(names):
            raise InputError(
                f"{name!r} is the treatment or the outcome, or holds an instrument. Within its "
                "values the instruments would not be valid, so choose a control."
            )
