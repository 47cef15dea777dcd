"""Errors that the command line prints as one line, without a traceback."""


class CasError(Exception):
    """A failure whose message says all that the user needs."""


class InputError(CasError):
    """A setting or a file is wrong."""


class RunError(CasError):
    """The run stopped because going on would give a wrong result."""


class ServiceError(RunError):
    """An outside service gave no usable reply."""


class DamagedFile(InputError):
    """A file of ours is not as it was written."""


class ActorLost(RunError):
    """An actor died or hung, so a new one may well succeed."""


class Stopped(CasError):
    """By a signal."""

    def __init__(self, signal: int) -> None:
        super().__init__("stopped; the same command resumes the run")
        self.status = 128 + signal
