"""The two ways a command can fail. Each message names the place and the remedy."""


class InputError(ValueError):
    """Something the user gave cannot be used. Exit code 2."""


class RunError(RuntimeError):
    """The input was sound, but the run failed. Exit code 1."""


class DivergedError(RunError):
    """A loss turned NaN or infinite, as it will again under the same settings."""
