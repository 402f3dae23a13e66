"""What a report adds to the findings. A saved fit keeps it, since it needs the rows."""

from contextlib import suppress

from pyro_cocoiv.appendix.balance import balance
from pyro_cocoiv.appendix.coefficients import LinearModel
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.findings import Details
from pyro_cocoiv.errors import InputError

_INSTRUMENTS = 3
_DRAWS = 400


def details_of(analysis: Analysis) -> Details | None:
    """The instruments' first stage, the strongest ones' balance, and the effect's quantiles."""
    if analysis.headline().estimate is None:
        return None
    first_stage = balanced = None
    if isinstance(analysis, Checked):
        study, split = analysis.study, analysis.found.split
        with suppress(InputError):  # The complete rows may be too few.
            first_stage = LinearModel(study, split).first_stage().query("role == 'instrument'")
            first_stage = first_stage.drop(columns="role")
        # Latents are uncorrelated by construction.
        if analysis.found.unmixing is None:
            balanced = balance(study, split, _INSTRUMENTS)
    return Details(first_stage, balanced, analysis.effect_draws(_DRAWS).effect)
