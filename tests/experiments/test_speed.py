import math

import pytest
import torch

from experiments.plain_torch import PlainCoCoIV
from pyro_cocoiv import Guide, Model, Spec, datasets
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.settings import PAPER
from pyro_cocoiv.training.elbo import SiteELBO


@pytest.mark.usefixtures("own_state")
def test_the_yardstick_has_the_same_networks_and_loss():
    study = prepare(datasets.paper(200).frame, "x", "y", standardize=False)
    spec, plain = Spec.shared(study.schema, PAPER), PlainCoCoIV(6)
    model, guide = Model(spec), Guide(spec)
    ours = [guide.z_encoder, guide.c_encoder, model.z_prior, model.decoder]
    ours += [model.z_head, model.zc_head, model.outcome_head]
    with torch.no_grad():
        for source, target in zip(ours, plain.children(), strict=True):
            for weights, copy in zip(source.parameters(), target.parameters(), strict=True):
                copy.copy_(weights.view_as(copy))
        plain.locs.copy_(model.mixture.locs)
    data = [torch.tensor(values).float() for values in (study.d, study.x, study.y)]
    torch.manual_seed(1)
    expected = SiteELBO().differentiable_loss(model, guide, *data) / len(study.d)
    torch.manual_seed(1)
    constants = (6 + 5 * 3) * 0.5 * math.log(math.pi)
    torch.testing.assert_close(plain(*data) + constants, expected)
