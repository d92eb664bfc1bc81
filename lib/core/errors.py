"""Errors that a user can cause. They are shown as their message alone, with no traceback."""


class UserError(Exception):
    """The data or the workspace does not allow what was asked. The message says what was found and what to do."""


class ConfigError(UserError):
    """The command line or the config is wrong."""


class TransientError(UserError):
    """A server that the user named did not answer, so the flow is retried."""


def one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
