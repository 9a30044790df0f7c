"""The profiles that a measuring job uploads beside its part file."""

import contextlib
import zipfile
from pathlib import Path

from stepwatch.results.comparison import Comparison

FILE_NAME = "profiles.zip"
_ENOUGH_BYTES = 4 * 2**20  # the report refuses an artifact that is too large


def pack_profiles(comparison: Comparison, out: Path) -> None:
    """Those of the worst regressions. A failure must not cost the verdict."""
    (path := out / FILE_NAME).unlink(missing_ok=True)
    pairs = [result.profiles for result in comparison.results if result.profiles]
    if not pairs:
        return
    with contextlib.suppress(OSError), zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for pair in pairs:
            if sum(member.compress_size for member in archive.infolist()) < _ENOUGH_BYTES:
                for trace in map(Path, pair.values()):
                    archive.write(trace, trace.name)
