"""Copies of trained networks that have forgotten the rare features of the covariates."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_cocoiv.data.rarity import Rarity
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.image_coder import ImageNetworks
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.pair import Pair

_PROBE_ROWS = 4
# A logit that leaves no doubt.
_SURE = 20.0


def blinded(networks: Networks, rarity: Rarity) -> Networks:
    """Networks that read each rare feature as its usual value, and decode it as that.

    On rows without a rare value, their encoders give what they gave before.
    """
    spec, pairs = replace(networks.spec, schema=rarity.schema), []
    if (start := spec.unmixing) is not None:
        center, weights = rarity.linear(np.arange(spec.features), start.center, start.weights)
        spec = replace(spec, unmixing=replace(start, center=center, weights=weights))
    with isolated(networks.seed, networks.device):
        for trained in networks.pairs:
            pair = Pair(type(trained.model)(spec), type(trained.guide)(spec)).to(networks.device)
            pair.eval().load_state_dict(trained.state_dict())
            _forget(pair, networks, rarity)
            pairs.append(pair)
    return replace(networks, spec=spec, pairs=pairs)


@torch.no_grad()
def without_heads(coder: ImageNetworks) -> ImageNetworks:
    """An image's networks with blank heads. Those read the covariates, and serve only training."""
    models = deepcopy(coder.models)
    for model in models:
        for name, weights in model.named_parameters():
            if not name.startswith("decoder."):
                weights.zero_()
    return replace(coder, models=models)


@torch.no_grad()
def _forget(pair: Pair, networks: Networks, rarity: Rarity) -> None:
    features, usual = rarity.features.tolist(), networks.tensor(rarity.usual)
    probe = networks.tensor(np.zeros((_PROBE_ROWS, networks.spec.features)))
    probe[:, features] = torch.rand_like(probe[:, features])
    marks = {tuple(column): k for k, column in enumerate(probe[:, features].T.tolist())}
    for layer, inputs in _linear_inputs(pair, probe).items():
        for place, column in enumerate(inputs.T.tolist()):
            if (k := marks.get(tuple(column))) is not None:
                if layer.bias is not None:
                    layer.bias.add_(usual[k] * layer.weight[:, place])
                layer.weight[:, place] = 0.0
    layout = pair.model.layout
    quantity = np.isin(features, torch.cat([layout.continuous, layout.counts]).tolist())
    layers = [own for own in pair.model.decoder.modules() if isinstance(own, nn.Linear)]
    for layer in (own for own in layers[-1:] if own.out_features == networks.spec.features):
        layer.weight[features] = 0.0
        if layer.bias is not None:
            logits = np.where(quantity, 0.0, _SURE * (2 * rarity.usual - 1))
            layer.bias[features] = networks.tensor(logits)


def _linear_inputs(pair: Pair, d: Tensor) -> dict[nn.Linear, Tensor]:
    """What each linear layer is given (rows, any), which shows where a subclass reads ``d`` too."""
    seen: dict[nn.Linear, Tensor] = {}

    def note(layer: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        if inputs and inputs[0].shape[:-1] == d.shape[:-1]:
            seen[layer] = inputs[0].clone()

    layers = (own for own in pair.modules() if isinstance(own, nn.Linear))
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    for program in (pair.guide, pair.model):
        poutine.trace(program.forward).get_trace(d, d.new_zeros(len(d)), d.new_zeros(len(d)))
    for hook in hooks:
        hook.remove()
    return seen
