"""Errors that a user can cause. They are shown as their message alone, with no traceback."""


class UserError(Exception):
    """The data or the workspace does not allow what was asked. The message says what was found and what to do."""


class ConfigError(UserError):
    """The command line or the config is wrong."""
