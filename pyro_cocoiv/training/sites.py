"""Check that a guide fits its model, and choose the loss that suits them."""

from pyro import poutine

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.elbo import Batch, Objective, negative_elbo, sample_sites, stock_elbo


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
        if shape not in ((), (1,), (len(batch.d),)):
            raise InputError(
                f"Site {name!r} has a log density of shape {shape}. It needs one value for each "
                "row, or one in all; use .to_event() or sum over the other axes."
            )
    global_discrete = any(
        site["infer"].get("enumerate") and not site["cond_indep_stack"] for site in latent.values()
    )
    pathwise = all(site["fn"].has_rsample for site in in_guide.values())
    return negative_elbo if pathwise and not global_discrete else stock_elbo
