"""The errors that the library raises on purpose."""


class InputError(ValueError):
    """The table or the arguments cannot be analysed. The message names the cause."""


class TrainingError(RuntimeError):
    """Training did not produce usable networks, so there is no estimate."""
