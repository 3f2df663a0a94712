"""The errors that Amaranet raises on purpose. Each message stands alone, without a traceback."""


class AmaranetError(Exception):
    """The base of the others."""


class InputError(AmaranetError):
    """A file, array or option cannot be used. The command line exits with status 2."""


class HardwareError(AmaranetError):
    """The accelerator faulted or hung. The command line exits with status 1."""


class ToolError(AmaranetError):
    """A simulator or synthesis tool is missing or failed. The command line exits with status 1."""


class AmaranetWarning(UserWarning):
    """Something that the user should know, and that does not stop the job."""


def spelling(name: str) -> str:
    """An option as a flag, which is how messages name it."""
    return f"--{name.replace('_', '-')}"
