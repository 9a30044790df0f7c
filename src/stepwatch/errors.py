"""The one error that the command line shows without a traceback."""


class UserError(Exception):
    """The job cannot be done as asked. The message names the cause and the fix."""
