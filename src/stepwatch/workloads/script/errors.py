"""Why a script gave no step."""


class ScriptError(Exception):
    """The script gives no steps to measure."""


class ScriptTimeout(ScriptError):
    """Unlike other failures, it is not tried again in another way."""
