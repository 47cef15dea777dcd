"""Errors that the command line prints as one line, without a traceback."""


class CasError(Exception):
    """A failure whose message says all that the user needs."""


class InputError(CasError):
    """A setting or a file is wrong."""


class RunError(CasError):
    """The run stopped because going on would give a wrong result."""


class ServiceError(RunError):
    """An outside service gave no usable reply."""
