"""The one error that the command line shows without a traceback."""

from stepwatch.text import well_formed


class UserError(Exception):
    """The job cannot be done as asked. The message names the cause and the fix."""

    def __str__(self) -> str:
        return well_formed(super().__str__())  # it may quote a path
