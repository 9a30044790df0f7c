"""Text made fit to be written anywhere: well formed, clipped, and counted in words.

Python holds a byte that is not UTF-8 as half of a surrogate pair, which no file can hold. Where
text enters, each is spelled out as `\\udce9`, so that names which differed still do.
"""

import json
import re
import signal
from collections.abc import Sequence

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<lone>\\ud[89a-f]..)", re.IGNORECASE)


def well_formed(text: str) -> str:
    """For a name from the file system, git or the command line. A path to open must stay raw."""
    return text.encode(errors="backslashreplace").decode()


def decode_json(content: bytes) -> str:
    """The text of a JSON or JSON5 file, whose strings will parse as well-formed ones."""
    text = content.decode(json.detect_encoding(content))
    if not _SURROGATE_ESCAPE.search(text):
        return text
    return _ESCAPE.sub(lambda found: "\\" * bool(found["lone"]) + found[0], text)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some_of(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def how_it_ended(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed (SIGKILL), most likely for running out of memory"
    if exit_code < 0:
        return f"crashed: {signal.strsignal(-exit_code)} (signal {-exit_code})"
    return f"exited with status {exit_code}"
