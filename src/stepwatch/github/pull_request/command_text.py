"""Reading a command from a comment. Its text is data, and reaches no shell and no expression."""

import re
from dataclasses import dataclass

from stepwatch.errors import UserError
from stepwatch.measure.suite.selection import Selection

_MOST_CHARACTERS = 300
_COMMAND = re.compile(r"/stepwatch\s+(run|accept)(?:\s+--runner[ =]\s*(\S+))?(?:\s+(.+))?", re.I)
_USAGE = "write /stepwatch run [--runner NAME] [REGEX], or /stepwatch accept REGEX"


@dataclass(frozen=True)
class CommentCommand:
    verb: str
    pattern: str = ""
    runner: str = ""

    @property
    def selection(self) -> Selection:
        return Selection([self.pattern] if self.pattern else [])


def is_command(body: str) -> bool:
    return re.match(r"/stepwatch(\s|$)", body, re.IGNORECASE) is not None


def parse_command(body: str) -> CommentCommand:
    """The first line is the command. The rest is for people."""
    line = body.splitlines()[0].strip()
    if len(line) > _MOST_CHARACTERS:
        raise UserError(f"a command has at most {_MOST_CHARACTERS} characters. Shorten it.")
    if not (found := _COMMAND.fullmatch(line)):
        raise UserError(_USAGE)
    verb, runner, pattern = found[1].lower(), found[2] or "", found[3] or ""
    if len(pattern) > 2 and pattern[0] == pattern[-1] and pattern[0] in "`'\"":
        pattern = pattern[1:-1]
    if pattern.startswith("--") or (verb == "accept" and (runner or not pattern)):
        raise UserError(_USAGE)
    if "${{" in pattern or not pattern.isprintable():
        raise UserError("the pattern may hold neither ${{ nor a character that cannot be seen.")
    try:
        Selection([pattern])
    except UserError as error:
        raise UserError(str(error).removeprefix("--bench ")) from None
    return CommentCommand(verb, pattern, runner)
