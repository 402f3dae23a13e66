import pytest

from pyro_cocoiv import screen
from pyro_cocoiv.outcomes.fitting import with_posterior
from pyro_cocoiv.outcomes.inference.sampling import Inference


@pytest.fixture(scope="session")
def modelled():
    """Puts an outcome model to a table, with no networks, and gives the stages' values."""

    def fit(frame, model, sampler="auto", guide=None, **arguments):
        arguments = {"instruments": list(frame.filter(regex=r"^z\d?$")), **arguments}
        base = screen(frame, "x", "y", **arguments).estimation
        return with_posterior(base, model, Inference(sampler, guide), frame)

    return fit
