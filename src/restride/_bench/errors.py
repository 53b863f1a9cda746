"""Errors that the command line reports in one line."""


class UsageError(Exception):
    """The benchmark cannot run as asked. The message says what to change."""


class DeviceError(Exception):
    """A call that the benchmark itself made to the CUDA driver failed."""


def summarize_error(error: BaseException) -> str:
    """Return the type and first line of an error; some libraries raise whole pages."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
