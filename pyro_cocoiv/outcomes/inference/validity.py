"""Refuse an outcome model that cannot be fitted, and name the site at fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.inference.coordinates import Survey
from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.program import Outcome, PotentialOutcomes
from pyro_cocoiv.outcomes.tracing import is_derived
from pyro_cocoiv.training.sites import sample_sites

MAX_SHARED, MAX_OWN, MAX_KINDS = 1500, 16, 64


def require_fittable(model: Outcome, rows: Observations) -> None:
    """Raise ``InputError`` unless the model has a finite density and gradient on these rows."""
    with naming_the_site(model):
        with Survey(rows) as survey:
            trace = poutine.trace(model).get_trace(rows)
        _require_story(model, trace)
        _require_size(model, survey, len(rows))
        density = Density(model, rows)
        _require_finite(density)
        _require_independent_rows(density)


@contextmanager
def naming_the_site(model: Outcome) -> Iterator[None]:
    """Turn a failure of torch's inside the model into an ``InputError`` that says where it was."""
    with _Latest() as latest:
        try:
            yield
        except InputError:
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            cause = str(error).split("\n")[0]
            raise InputError(f"{model!r} fails {latest.place}: {cause}") from error


class _Latest(Messenger):
    """Remembers the last site that the program reached."""

    place = "before its first site"

    def _pyro_sample(self, msg: Any) -> None:
        self.place = f"at or after site {msg['name']!r}"


def _require_story(model: Outcome, trace: Any) -> None:
    if not isinstance(trace.nodes["_RETURN"]["value"], PotentialOutcomes):
        raise InputError(
            f"{model!r} has no site 'effect'. Its __call__ must return super().__call__(rows)."
        )
    for name, site in sample_sites(trace):
        if not site["is_observed"] or is_derived(site) or not site["value"].numel():
            continue
        values = site["value"]
        if values.isnan().any():
            raise InputError(
                f"Site {name!r} of {model!r} observes a gap. Pass obs=values.nan_to_num(), with "
                "obs_mask=~values.isnan()."
            )
        try:
            impossible = ~site["fn"].support.check(values)
        except NotImplementedError:
            continue  # A distribution of the user's own need not state its support.
        impossible = impossible & (True if site["mask"] is None else site["mask"])
        if impossible.any() and not site["fn"].event_shape:
            value = float(values.expand(impossible.shape)[impossible][0])
            what = "The outcome" if name == "outcome" else f"Site {name!r}"
            raise InputError(f"{what} has the value {value:.6g}, which {model!r} cannot produce.")


def _require_size(model: Outcome, survey: Survey, rows: int) -> None:
    shared = {name: site.center.numel() for name, site in survey.shared.items()}
    own = {name: site.center.numel() // rows for name, site in survey.by_row.items()}
    kinds = {name: len(values) for name, values in survey.discrete.items()}
    for sizes, total, limit, what in (
        (shared, sum, MAX_SHARED, "latents that rows share (a row's own go in a plate)"),
        (own, sum, MAX_OWN, "continuous latents for each row"),
        (kinds, prod, MAX_KINDS, "combinations of discrete latents for each row"),
    ):
        if (count := total(sizes.values())) > limit:
            raise InputError(
                f"{model!r} has {count:,} {what}, and the limit is {limit:,}. The largest site is "
                f"{max(sizes, key=sizes.__getitem__)!r}."
            )


@torch.enable_grad()
def _require_finite(density: Density) -> None:
    vector = torch.zeros(density.size, requires_grad=True)
    shared, by_row = _terms(density, vector, torch.zeros(len(density.rows), density.own.size))
    for name, term in (shared | by_row).items():
        slope = torch.zeros(())
        if term.requires_grad:
            (slope,) = torch.autograd.grad(term.sum(), vector, retain_graph=True)
        # A discrete latent's first value may well be impossible in some rows.
        finite = (
            ~term.isnan() if density.quadrature.kinds else term.isfinite() & slope.isfinite().all()
        )
        if not finite.all():
            raise InputError(
                f"Site {name!r} of {density.model!r} has no finite density or gradient, with each "
                "latent at its prior's centre. A gap in a column that it reads would do that."
            )


@torch.no_grad()
def _require_independent_rows(density: Density) -> None:
    """Move one site's latents in half of the rows. No other row may notice."""
    vector, rows = torch.randn(density.size) / 10, len(density.rows)
    moved, start = torch.rand(rows) < 0.5, torch.zeros(rows, density.own.size)
    before = _terms(density, vector, start)
    for latent in density.own.sites:
        change = moved[:, None] & torch.tensor(density.own.among([latent]))
        for old, new in zip(before, _terms(density, vector, start + change), strict=True):
            for name in old.keys() - {"effect_prior"}:
                same = torch.isclose(old[name], new[name], rtol=1e-9, atol=1e-9)
                if not (same | moved).all():
                    raise InputError(
                        f"Site {latent!r} of {density.model!r} has a value for each row, but site "
                        f"{name!r} reads those of other rows. Declare it with .to_event(1)."
                    )


def _terms(density: Density, vector: Tensor, free: Tensor) -> Any:
    kinds = {name: kind[0] for name, kind in density.quadrature.kinds.items()}
    return density.terms(vector, free, kinds)
