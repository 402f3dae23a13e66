"""An answer without training: every stage but the networks. It imports no torch."""

from collections.abc import Hashable

from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.data.arguments import Names
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.missing import Missing
from pyro_cocoiv.data.preparation import preparer
from pyro_cocoiv.findings.assembly import findings_of
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.methods import ColumnSplit
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.reporting import page, repeat
from pyro_cocoiv.settings import require_seed
from pyro_cocoiv.support.progress import working
from pyro_cocoiv.training.representation import Representation


class Screening(Answer):
    """The result of :func:`screen`."""

    def _page(self, findings: Findings) -> str:
        seed = {"seed": str(self.estimation.seed)} if self.estimation.seed else {}
        arguments = repeat.question_arguments(findings.question) | seed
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
    seed: int = 0,
    progress: bool = True,
) -> Screening:
    """The roles, the verdict and the estimate from fixed terms, with no networks.

    The arguments are those of :meth:`CoCoIV.fit`, with several treatments, ``time`` and
    ``frequency`` among them. The effect is the one that a fit with the same ``seed`` gives under
    ``using="terms"``. With ``progress``, a step that takes over a few seconds is named on standard
    error.
    """
    seed, method = require_seed(seed), ColumnSplit()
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
        return Screening(findings_of(estimation), estimation, progress)
