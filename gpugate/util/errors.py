"""The errors that a command prints as a plain message."""


class GpugateError(Exception):
    """A failure whose message is all that the user needs: the command prints it, with no traceback."""


class InputError(GpugateError):
    """A file, flag or setting is wrong. The command exits with the usage status."""
