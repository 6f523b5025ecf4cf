"""What the package raises. Each message is the one that `sim` would print."""


class Error(Exception):
    """A study could not be carried out."""


class InputError(Error, ValueError):
    """A scenario, a trace or an argument is wrong, or asks for more than a stated limit."""


class MachineError(Error, OSError):
    """The machine is at fault, as when its disk is full."""


class ResultWarning(UserWarning):
    """A result's figures are less sound than they look."""


def of_status(status: int, message: str) -> Error:
    """Returns the exception that stands for an exit status of `sim`."""
    return {2: InputError, 3: MachineError}.get(status, Error)(message)
