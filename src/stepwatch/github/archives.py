"""Reading an artifact, which may come from code that we do not trust. Nothing goes to disk."""

import io
import zipfile
import zlib

from stepwatch.github.api import Api
from stepwatch.github.models import Artifact


def read_artifact(api: Api, artifact: Artifact, most_bytes: int) -> dict[str, bytes]:
    """Its files by name. Raises ValueError with the reason where it is unsound."""
    too_large = ValueError(f"it is over {most_bytes // 2**20} MiB")
    if artifact.size_in_bytes > most_bytes:
        raise too_large
    archive = api.download(f"actions/artifacts/{artifact.id}/zip", most_bytes)
    files, left_bytes = {}, most_bytes
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            for member in (each for each in opened.infolist() if not each.is_dir()):
                # Only these two are decompressed a bounded piece at a time.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it is compressed in a way that GitHub does not use")
                with opened.open(member) as stream:
                    files[member.filename] = content = stream.read(left_bytes + 1)
                if (left_bytes := left_bytes - len(content)) < 0:
                    raise too_large
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise ValueError("it is not a readable archive") from None
    return files
