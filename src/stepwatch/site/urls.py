"""Where things are, relative to the site's root."""

import hashlib
import re
from functools import lru_cache
from urllib.parse import urlencode

from stepwatch.history.commits import Commit
from stepwatch.history.findings import Finding
from stepwatch.history.series import Series


@lru_cache(maxsize=4096)
def benchmark_url(name: str) -> str:
    """The benchmark's page. A digest keeps apart names that a path cannot tell apart."""
    readable = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[-80:]
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"benchmarks/{readable}-{digest[:10]}.html"


def series_url(series: Series, marked: Commit | None = None, environment: str | None = None) -> str:
    """The benchmark's page, showing this series."""
    view = {"machine": series.machine} | ({"environment": environment} if environment else {})
    view |= {f"p.{key}": value for key, value in series.named_params.items()}
    if marked:
        view["at"] = marked.short
    return f"{benchmark_url(series.benchmark.name)}#{_fragment(view)}"


def machine_url(machine: str) -> str:
    """The overview, showing this machine."""
    return f"index.html#{_fragment({'machine': machine})}"


def commit_url(commit: Commit) -> str:
    return f"commits/{commit.hash}.html"


def diff_url(base: str, head: str) -> str:
    """The Compare page for two commits, each a tag or the start of a hash."""
    return f"diff.html#{_fragment({'base': base, 'head': head})}"


def finding_url(finding: Finding) -> str:
    return commit_url(finding.commit) + ("#environment" if finding.kind == "environment" else "")


def _fragment(view: dict[str, str]) -> str:
    return urlencode(view, errors="backslashreplace")
