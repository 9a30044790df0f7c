"""Benchmarks' names and parameters as HTML. static/series.js and cells.js build the same."""

import re
from functools import lru_cache

from markupsafe import Markup, escape

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def printable(text: str) -> str:
    """The text without control characters, which XML cannot hold even escaped."""
    return text if text.isprintable() else _NOT_XML.sub("\ufffd", text)


def plain(value: str) -> str:
    """A parameter's repr without the quotes of a string."""
    match = re.fullmatch(r"'([^']+)'", value)
    return match[1] if match else value


@lru_cache(maxsize=4096)
def name_html(name: str) -> Markup:
    """The name as HTML, which may wrap after a module's dot and a function's underscore."""
    module, dot, function = printable(name).rpartition(".")
    return Markup('<span class="module">{}</span>{}').format(
        escape(module + dot).replace(".", Markup(".<wbr>")),
        escape(function).replace("_", Markup("_<wbr>")),
    )


@lru_cache(maxsize=4096)
def param_html(key: str, value: str) -> Markup:
    texts = map(printable, (key, plain(value)))
    return Markup(' <span class="param"><i>{}=</i>{}</span>').format(*texts)
