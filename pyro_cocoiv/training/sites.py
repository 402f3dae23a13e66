"""Check that a guide fits its model, and choose the loss that suits them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.elbo import Batch, Objective, negative_elbo, sample_sites, stock_elbo


def in_rows(site: Any) -> bool:
    """Whether a site has a value for each row."""
    return any(frame.name == "rows" for frame in site["cond_indep_stack"])


def serve_globals(model: Model, guide: Guide) -> None:
    """Give the guide an AutoGuide for the shared sites that it lacks, if there are any."""
    # Any rows will do, since a shared site's shape cannot depend on them.
    batch = Batch(torch.zeros(2, model.spec.features), torch.zeros(2), torch.zeros(2))
    with torch.random.fork_rng([]), pyro.get_param_store().scope(), _evaluating(model, guide):
        with torch.no_grad():
            in_model, in_guide = (
                dict(sample_sites(poutine.trace(own.forward).get_trace(*batch)))
                for own in (model, guide)
            )
        lacking = [
            name
            for name, site in in_model.items()
            if not (
                site["is_observed"]
                or in_rows(site)
                or name in in_guide
                or site["fn"].support.is_discrete
            )
        ]
        if lacking:
            plates = [
                frame.name for name in lacking for frame in in_model[name]["cond_indep_stack"]
            ]
            story = poutine.block(partial(model.forward, *batch), expose=[*lacking, *plates])
            guide.add_module("shared", guide.global_guide(story))
            guide.sample_globals()  # An AutoGuide makes its weights when it first runs.


@contextmanager
def _evaluating(*programs: torch.nn.Module) -> Iterator[None]:
    """So that made-up rows leave no trace in running statistics."""
    for program in programs:
        program.eval()
    yield
    for program in programs:
        program.train()


def choose_objective(model: Model, guide: Guide, batch: Batch) -> Objective:
    """The term-by-term loss where it is exact, and Pyro's general estimator otherwise."""
    traces = [poutine.trace(program.forward).get_trace(*batch) for program in (model, guide)]
    for name in (name for trace in traces for name in trace.param_nodes):
        raise InputError(
            f"The parameter {name!r} comes from pyro.param, so all folds would share it. "
            "Make it a torch.nn.Parameter of the model or guide."
        )
    in_model, in_guide = (dict(sample_sites(trace)) for trace in traces)
    latent = {name: site for name, site in in_model.items() if not site["is_observed"]}
    owner = f"{type(guide).__name__} does not match {type(model).__name__}"
    for name, site in latent.items():
        if name not in in_guide and not site["infer"].get("enumerate"):
            raise InputError(f"{owner}: the guide has no site {name!r}.")
    for name, site in in_guide.items():
        if name not in latent:
            if site["infer"].get("is_auxiliary"):
                continue
            raise InputError(f"{owner}: the model has no latent site {name!r}.")
        shapes = [(s["fn"].batch_shape, s["fn"].event_shape) for s in (latent[name], site)]
        if shapes[0] != shapes[1]:
            wanted, found = (f"batch {tuple(b)} and event {tuple(e)}" for b, e in shapes)
            raise InputError(
                f"{owner}: site {name!r} has shapes {wanted} in the model, "
                f"but {found} in the guide."
            )
    for name, site in in_model.items():
        shape = tuple(site["fn"].log_prob(site["value"]).shape)
        sizes = [frame.size for frame in site["cond_indep_stack"]]
        if shape not in ((), (1,), (len(batch.d),), tuple(sizes[:1])) or len(sizes) > 1:
            raise InputError(
                f"Site {name!r} has a log density of shape {shape}. It needs one value for each "
                "row, for each member of a plate at dim=-1 outside the rows', or one in all; use "
                ".to_event() or sum over the other axes."
            )
    global_discrete = any(
        site["infer"].get("enumerate") and not in_rows(site) for site in latent.values()
    )
    pathwise = all(site["fn"].has_rsample for site in in_guide.values())
    return negative_elbo if pathwise and not global_discrete else stock_elbo
