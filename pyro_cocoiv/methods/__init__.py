"""The methods. Each supplies the stages of a fit, and nothing later asks which it was."""

from pyro_cocoiv.findings.estimation import Method
from pyro_cocoiv.methods.columns import ColumnSplit
from pyro_cocoiv.methods.latent import LatentSplit
from pyro_cocoiv.methods.paper import Paper

# By ``Settings.variant``.
METHODS: dict[str, Method] = {"roles": ColumnSplit(), "latent": LatentSplit(), "paper": Paper()}
