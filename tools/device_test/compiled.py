"""`stepwatch compare` on a compiled GPT, whose kernels Inductor picks by timing them."""

import importlib.resources
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.repos import Repo
from tools.device_test.comparisons import Edit, judged
from tools.device_test.report import Line, row, table

_SUITE = """
    from gpt import GPT, GPTConfig
    from stepwatch.workloads import TrainStep

    class Train(TrainStep):
        backend, dtype, compile, loss_steps = "cuda", "bfloat16", True, 10
        vocab_size, batch_size, sequence_length = 8192, 16, 1024
        def make_model(self):
            return GPT(GPTConfig(vocab_size=8192, context=1024, layers=2, heads=12, width=768))
"""
_METRICS = ("step_time", "graph_breaks", "recompiles", "peak_memory", "loss")
_LAST_LINE = "        return F.linear("
_EDITS = {
    "harmless": Edit(),
    "graph-break": Edit(
        _LAST_LINE,
        f"        if x.isnan().any():\n            raise ValueError\n{_LAST_LINE}",
        ("graph_breaks",),
    ),
}
_BREAK = "graph break: branch on a tensor's value"


def compare_compiled(backend: str) -> Iterator[Line]:
    yield table("Compiled", "Edit", *(f"`{metric}`" for metric in _METRICS), "Causes", "Took")
    source = (importlib.resources.files("stepwatch_reference") / "gpt.py").read_text()
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(Path(folder, "project"))
        repo.commit({"gpt.py": source, "benchmarks/s.py": _SUITE.replace("cuda", backend)})
        for name, edit in _EDITS.items():
            repo.write({"gpt.py": edit.apply(source)})
            done = repo.compare("HEAD", "--bench", f"track_({'|'.join(_METRICS)})$")
            if done.returncode > 1 and not done.rows:
                raise RuntimeError(done.stdout + done.stderr)
            results = [done.rows[f"s.Train.track_{metric}"] for metric in _METRICS]
            causes = [cause["name"] for result in results for cause in result["causes"]]
            is_unjudged = any(result["head"] is None for result in results)
            is_right = _BREAK in causes if edit.worsens else not done.returncode
            yield row(
                *(name, *map(judged, results), ", ".join(causes)),
                f"{done.report['elapsed_s']:.0f} s",
                failed=is_unjudged or not is_right,
            )
