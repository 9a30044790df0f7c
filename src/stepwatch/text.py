"""Small pieces of text: clipping, counting, listing and naming."""

import hashlib
import re
import signal
from collections.abc import Sequence


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some_of(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def digest(*parts: object) -> str:
    """A short name for a cache's entry, from the `repr` of all that it depends on."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def how_it_ended(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed (SIGKILL), most likely for running out of memory"
    if exit_code < 0:
        return f"crashed: {signal.strsignal(-exit_code)} (signal {-exit_code})"
    return f"exited with status {exit_code}"


def without_secrets(text: str) -> str:
    """Hides a password in an address, and the value of a variable that is named like a secret."""
    text = re.sub(r"(https?://)[^/@\s]+@", r"\1***@", text)
    return re.sub(r"\b([A-Z_]*(?:TOKEN|SECRET|PASSWORD|KEY))=\S+", r"\1=***", text)
