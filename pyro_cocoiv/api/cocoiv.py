"""The estimator that users call."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import torch
from pyro.infer import ELBO

from pyro_cocoiv.api.fit import Fit
from pyro_cocoiv.data.arguments import Names, as_names
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.missing import Missing
from pyro_cocoiv.data.preparation import Preparer, preparer
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.assembly import findings_of
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.methods import METHODS
from pyro_cocoiv.model import Model
from pyro_cocoiv.nn.heads import OutcomeHead
from pyro_cocoiv.outcomes.fitting import require_plain, require_suited, with_posterior
from pyro_cocoiv.outcomes.inference.guided import GuideFactory
from pyro_cocoiv.outcomes.inference.sampling import Inference, Sampler
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.process.fitted import FittedSurface
from pyro_cocoiv.outcomes.process.fitting import with_surface
from pyro_cocoiv.outcomes.process.program import GaussianProcess
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.settings import PAPER, Settings, require_seed
from pyro_cocoiv.storage.record import FittedRows, Record
from pyro_cocoiv.support.progress import working
from pyro_cocoiv.support.writing import FilePath, require_writable
from pyro_cocoiv.training.choices import Callback, Choices
from pyro_cocoiv.training.crossfit import Networks, Run, learn
from pyro_cocoiv.training.devices import resolve_device
from pyro_cocoiv.training.images import ImageLearner
from pyro_cocoiv.training.sampling import represent

_PARAMETERS = (
    *("seed", "model", "guide", "outcome_model", "inference", "outcome_guide", "device"),
    *("cuda_graph", "progress", "elbo", "particles", "optimizer", "callback", "settings"),
)
_HEAD_NOTE = (
    "{} changes the networks' outcome head. That shapes C alone, and never the effect. To model "
    "the outcome itself, pass outcome_model=."
)


class CoCoIV:
    """Estimates a treatment's effect with an instrument that it learns from the covariates.

    Parameters
    ----------
    seed
        Fixes the folds, the initial weights and every draw.
    model, guide
        :class:`Model` and :class:`Guide`, or subclasses. Each fold gets its own instances.
    outcome_model
        A program from :mod:`pyro_cocoiv.outcomes`, whose posterior is then the effect. A subclass
        of ``GaussianProcess`` changes the response instead, and the effect stays that of the moment
        condition.
    inference
        How to draw from that posterior: ``"laplace"``, ``"svi"`` or ``"nuts"``. The default checks
        an approximation by importance weights, and moves on until one holds.
    outcome_guide
        For SVI, what makes a guide from that model, such as the class ``AutoNormal``.
    device
        ``"auto"`` takes CUDA where there is a card that the installed torch has kernels for.
    cuda_graph
        Capture each training step as a CUDA graph. Experimental: it has not been run on a card.
    progress
        Whether to show training, and any step that takes over a few seconds, on standard error.
    elbo, particles
        A Pyro ELBO for the networks in place of ours, and how many draws a step averages.
    optimizer
        A torch optimiser's class, or a Pyro optimiser. The schedule scales its learning rate.
    callback
        Called after each epoch with its number and its terms by fold. True stops the training.
    settings, **changes
        The hyperparameters, and changes to them by name, such as ``epochs=40``.
        ``split="latent"`` learns instruments that every column mixes with the confounders.

    Examples
    --------
    >>> fit = CoCoIV(seed=0).fit(frame, treatment="p401k", outcome="pira")
    >>> print(fit.summary())
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        model: type[Model] = Model,
        guide: type[Guide] = Guide,
        outcome_model: Outcome | None = None,
        inference: Sampler = "auto",
        outcome_guide: GuideFactory | None = None,
        device: str | torch.device = "auto",
        cuda_graph: bool = False,
        progress: bool = True,
        elbo: ELBO | None = None,
        particles: int = 1,
        optimizer: Any = None,
        callback: Callback | None = None,
        settings: Settings | None = None,
        **changes: Any,
    ) -> None:
        require_seed(seed)
        for name, given, base in (("model", model, Model), ("guide", guide, Guide)):
            if not (isinstance(given, type) and issubclass(given, base)):
                raise InputError(f"{name} must be a subclass of {base.__name__}, not {given!r}.")
        known = [field.name for field in fields(Settings)]
        for name in changes.keys() - known:
            raise InputError(f"There is no setting {name!r}. They are {', '.join(known)}.")
        if not isinstance(outcome_model, Outcome | None):
            raise InputError(
                f"outcome_model must be an instance, like outcomes.Count(), not {outcome_model!r}."
            )
        quick = Inference(inference, outcome_guide) in (Inference(), Inference("laplace"))
        if not quick and isinstance(outcome_model, GaussianProcess | None):
            asked = "outcome_guide" if outcome_guide else f'inference="{inference}"'
            raise InputError(f"{asked} needs an outcome_model, such as outcomes.Normal().")
        if Choices(elbo, particles, optimizer, callback).identity and cuda_graph:
            raise InputError("cuda_graph=True needs the default elbo, particles and optimizer.")
        settings = settings or Settings()
        self.outcome_model, self.inference = outcome_model, inference
        self.outcome_guide = outcome_guide
        self.elbo, self.particles = elbo, particles
        self.optimizer, self.callback = optimizer, callback
        self.seed: int = seed
        self.model: type[Model] = model
        self.guide: type[Guide] = guide
        self.device: str | torch.device = device
        self.cuda_graph: bool = cuda_graph
        self.progress: bool = progress
        self.settings: Settings = replace(settings, **changes) if changes else settings

    @classmethod
    def paper(cls, **arguments: Any) -> "CoCoIV":
        """The published method and hyperparameters. It infers no roles, and checks nothing."""
        return cls(settings=PAPER, **arguments)

    def fit(
        self,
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
        counts: Names = None,
        images: Names = None,
        checkpoint: FilePath | None = None,
    ) -> Fit:
        """Infer the roles, train the networks and the response, and return a :class:`Fit`.

        Parameters
        ----------
        frame
            One row for each unit. It is not changed. Levels of its index can be named as
            columns. Polars and Arrow tables work too, and an array's columns are 0, 1, ...
        treatment, outcome
            Columns that are continuous or binary. ``treatment`` may be a list, given at least as
            many ``instruments``. The networks read the first.
        covariates
            The columns to consider. The default is all the others, or only the named ones if
            ``controls`` is given beside ``instruments`` or ``candidates``.
        instruments
            Columns known to be instruments. The estimate then rests on these alone.
            One may be a column of up to 20,000 labels, such as judges.
        controls
            Columns known not to be instruments.
        candidates
            Columns of which the largest group that agrees on an effect is valid. The others
            among the covariates are then controls.
        priors
            Beliefs about the roles and the effect, such as ``Priors(instrument={"a": 0.9})``.
        cluster
            One or two columns of group labels, when rows in a group are not independent.
        weights
            Sampling weights, which may also be a control. Rows with weight zero are dropped.
        absorb
            Columns of group labels whose fixed effects are removed. Groups of one are dropped.
        time
            A column of periods, when errors may be correlated over them: numbers, dates or an
            ordered category. Runs of consecutive periods are clusters, beside one ``cluster`` at
            most. In a panel with none, the finest absorbed column is the second way.
        frequency
            A column of whole numbers: each row stands for that many identical ones.
        missing
            Codes that stand for a missing value, such as ``[-9, -8]`` or ``{"income": 999}``.
            Without a column they apply to the treatment, the outcome and the covariates.
        counts
            Covariates that the decoder should treat as counts, in their own units.
        images
            Covariates whose cells are pictures of one size: arrays, tensors or paths of image
            files. Each is reduced to a few cross-fitted features, and has one role.
        checkpoint
            A file for the training state. If it exists, training resumes from it.

        Raises
        ------
        InputError
            A ``ValueError`` that names the column or argument at fault.
        TrainingError
            If the loss stops being finite.
        """
        (fit,) = self.replicate(
            frame,
            treatment,
            outcome,
            seeds=[self.seed],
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
            counts=counts,
            images=images,
            checkpoint=checkpoint,
        )
        return fit

    def replicate(
        self,
        frame: Table,
        treatment: Hashable | Names,
        outcome: Hashable,
        *,
        seeds: Iterable[int],
        images: Names = None,
        checkpoint: FilePath | None = None,
        **columns: Any,
    ) -> list[Fit]:
        """One fit for each seed, all trained as a single batch. The rest is as in :meth:`fit`.

        The batch shares one random stream. So the list of seeds repeats exactly, but a fit in it
        is not the one that its seed alone would give. With ``images``, the seeds are fitted in
        turn, since each has features of its own.
        """
        settings, device = self.settings, resolve_device(self.device)
        seeds = [require_seed(seed) for seed in seeds]
        if not seeds:
            raise InputError("seeds is empty.")
        if self.cuda_graph and device.type != "cuda":
            raise InputError("cuda_graph=True needs a CUDA device.")
        if checkpoint is not None:
            require_writable(checkpoint)
        method = METHODS[settings.variant]
        if self.outcome_model is not None and method.outcome_model_refusal:
            raise InputError(method.outcome_model_refusal)
        choices = Choices(self.elbo, self.particles, self.optimizer, self.callback)
        run = Run(
            self.model, self.guide, device, self.progress, checkpoint, self.cuda_graph, choices
        )

        prepare = preparer(frame, treatment, outcome, standardize=settings.standardize, **columns)
        if not (images := as_names(images)):
            return self._fits(frame, prepare, run, seeds, "Reading the columns")
        if settings.variant != "roles":
            raise InputError(
                f"Images ({listed(images)}) need the default method. CoCoIV.paper() and "
                'split="latent" give no column a role, and an image is learned for its role.'
            )
        if checkpoint is not None and len(seeds) > 1:
            raise InputError("With images=, a checkpoint holds one seed. Fit the seeds one by one.")
        fits, programs = [], (self.model.image_model, self.guide.image_guide)
        for seed in seeds:
            learner = ImageLearner(*programs, settings.folds, seed, device)
            with_images = partial(prepare, images=images, learner=learner)
            fits += self._fits(frame, with_images, run, [seed], "Learning from the images")
        return fits

    def _fits(
        self, frame: Table, prepare: Preparer, run: Run, seeds: Sequence[int], task: str
    ) -> list[Fit]:
        """The stages in their order. ``task`` names the first while it runs."""
        settings, method = self.settings, METHODS[self.settings.variant]
        process, family = self._programs()
        with working(task, self.progress):
            study, roles = method.identify(prepare)
        if self.outcome_model is not None:
            require_plain(study, family is not None)
        if family is not None:
            require_suited(family, study, roles.split, frame)
        fits = []
        for networks in learn(study, method.network_spec(study, roles, settings), run, seeds):
            with working("Estimating", self.progress):
                representation = represent(networks, study.d)
                revised = method.revise(study, roles, representation)
                estimation = Estimation.of(method, study, revised, representation, networks.seed)
            if family is not None:
                with working("Fitting the outcome model", self.progress):
                    inference = Inference(self.inference, self.outcome_guide)
                    estimation = with_posterior(estimation, family, inference, frame)
            with working("Learning the response", self.progress):
                estimation = with_surface(estimation, process, run.device)
                fits.append(Fit(self._record(estimation, networks), estimation, self.progress))
        return fits

    def _programs(self) -> tuple[GaussianProcess, Outcome | None]:
        """The model of the response, and any other whose posterior is to be the effect."""
        if isinstance(self.outcome_model, GaussianProcess):
            return self.outcome_model, None
        return GaussianProcess(), self.outcome_model

    def _record(self, estimation: Estimation, networks: Networks) -> Record:
        findings, posterior = findings_of(estimation), estimation.posterior
        fitted, draws, table = estimation.surface, None, None
        if isinstance(posterior, OutcomePosterior):
            draws, table = posterior.draws, posterior.table
        # New rows then get the same instruments from the fit as from its file.
        return Record(
            findings=replace(findings, notes=(*findings.notes, *_head_notes(networks))),
            networks=replace(networks, options=self._options()),
            instrument_map=estimation.method.instrument_map(estimation),
            references=(),
            outcome=draws,
            surface=fitted.surface if isinstance(fitted, FittedSurface) else None,
            rows=FittedRows(estimation.study, estimation.representation, table),
        ).anonymized()

    def _options(self) -> dict[str, str]:
        """As code, the arguments that change the answer, beside the seed, classes and settings."""
        usual, given = CoCoIV().get_params(), self.get_params()
        names = ["inference", "outcome_guide", "device", "cuda_graph", "elbo", "particles"]
        names += ["optimizer", "callback"]
        options = {name: _as_code(given[name]) for name in names if given[name] != usual[name]}
        own = self._programs()[0]
        return options if type(own) is GaussianProcess else options | {"outcome_model": repr(own)}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn asks for them."""
        return {name: getattr(self, name) for name in _PARAMETERS}

    def set_params(self, **changes: Any) -> "CoCoIV":
        """Change arguments or settings by name, in place."""
        vars(self).update(vars(type(self)(**{**self.get_params(), **changes})))
        return self

    def __repr__(self) -> str:
        return f"CoCoIV({', '.join(f'{k}={v!r}' for k, v in self.get_params().items())})"


def _head_notes(networks: Networks) -> tuple[str, ...]:
    """A note for a user whose model changes the outcome head, in case they meant the effect."""
    for model in (pair.model for pair in networks.pairs[:1]):
        hooks = ("outcome_dist", "outcome_term")
        inherited = all(getattr(type(model), hook) is getattr(Model, hook) for hook in hooks)
        if not inherited or type(model.outcome_head) is not OutcomeHead:
            return (_HEAD_NOTE.format(type(model).__name__),)
    return ()


def _as_code(value: Any) -> str:
    if isinstance(value, str | int | torch.device):
        return repr(str(value) if isinstance(value, torch.device) else value)
    return getattr(value, "__name__", f"{type(value).__name__}(...)")
