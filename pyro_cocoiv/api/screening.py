"""An answer without training: every stage but the networks. It imports no torch."""

from collections.abc import Hashable
from functools import cached_property
from typing import Literal

from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.data.arguments import Names
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.missing import Missing
from pyro_cocoiv.data.preparation import preparer
from pyro_cocoiv.findings.assembly import findings_of
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.methods import ColumnSplit
from pyro_cocoiv.methods.textbook import Textbook, is_textbook
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.reporting import page, repeat
from pyro_cocoiv.settings import require_seed
from pyro_cocoiv.support.progress import reported, working
from pyro_cocoiv.training.representation import Representation


class Screening(Answer):
    """The result of :func:`screen`. Its effect is at hand, and its tables follow when asked for."""

    def __init__(self, estimation: Estimation, progress: bool) -> None:
        self._estimation, self._effect, self.progress = estimation, effect_of(estimation), progress

    @cached_property
    @reported("Estimating")
    def findings(self) -> Findings:  # type: ignore[override]
        """The numbers behind the summary and the report."""
        return findings_of(self.estimation, headline=self._effect)

    @property
    def estimation(self) -> Estimation:
        """The values of the stages, which hold the rows."""
        assert self._estimation is not None
        return self._estimation

    @property
    def _headline(self) -> Effect:
        return self.findings.effect if "findings" in vars(self) else self._effect

    def _page(self, findings: Findings) -> str:
        seed = {"seed": str(self.estimation.seed)} if self.estimation.seed else {}
        alone = {"using": '"linear"'} if isinstance(self.estimation.method, Textbook) else {}
        arguments = repeat.question_arguments(findings.question) | alone | seed
        return page.whole(findings, repeat.call("screen", arguments, "frame"))


def screen(
    frame: Table,
    treatment: Hashable | Names,
    outcome: Hashable,
    *,
    covariates: Names = None,
    instruments: Names = None,
    controls: Names = None,
    candidates: Names = None,
    priors: Priors | None = None,
    cluster: Hashable | Names = None,
    weights: Hashable | None = None,
    absorb: Names = None,
    time: Hashable | None = None,
    frequency: Hashable | None = None,
    missing: Missing = None,
    using: Literal["both", "linear"] = "both",
    seed: int = 0,
    progress: bool = True,
) -> Screening:
    """The roles, the verdict and the estimate from fixed terms, with no networks.

    The arguments are those of :meth:`CoCoIV.fit`, with several treatments, ``time`` and
    ``frequency`` among them. The effect is the one that a fit with the same ``seed`` gives under
    ``using="terms"``. With ``progress``, a step that takes over a few seconds is named on standard
    error.

    With ``using="linear"`` it fits textbook 2SLS and nothing else, which is many times quicker.
    That needs ``instruments``, and takes them on trust: the other columns are not searched for
    rivals that contradict them.
    """
    seed, method = require_seed(seed), Textbook() if is_textbook(using) else ColumnSplit()
    prepare = preparer(
        frame,
        treatment,
        outcome,
        covariates=covariates,
        instruments=instruments,
        controls=controls,
        candidates=candidates,
        priors=priors,
        cluster=cluster,
        weights=weights,
        absorb=absorb,
        time=time,
        frequency=frequency,
        missing=missing,
    )
    with working("Reading the columns", progress):
        study, roles = method.identify(prepare)
    with working("Estimating", progress):
        estimation = Estimation.of(method, study, roles, Representation.empty(study.rows), seed)
        return Screening(estimation, progress)
