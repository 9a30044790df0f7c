"""Dynamo's accounts of a graph break and of a failed guard, as a short reason and a stack."""

import re
import traceback
from types import CodeType
from typing import Any

from stepwatch.text import clip
from stepwatch.workloads.sites import CountSite, Frame, frames_of

_PLAINER = {
    "Data-dependent branching": "branch on a tensor's value",
    "Data-dependent branching with non-constant __bool__": "branch on a tensor's value",
    "Unsupported Tensor.item() call with capture_scalar_outputs=False": "Tensor.item()",
    "Call to `torch._dynamo.graph_break()`": "a call to graph_break()",
}
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+)_at_\d+")
_IN_TORCH = re.compile(r"-packages/torch/")
_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)
_GUARD_COMMENT = re.compile(r"\s+# .*")
_LONGEST = 120


def graph_break_site(error: Any) -> CountSite:
    """The same for one break at each level of calls, although Dynamo reports it at every level."""
    # Its `gb_type` may be only a consequence, such as a frame skipped for a break in a loop.
    kind = str(error).strip().partition("\n")[0]
    stack: list[traceback.FrameSummary] = []
    for frame in (*_inside_compiled_code(), *(getattr(error, "real_stack", None) or ())):
        if stack and _function(stack[-1]) == _function(frame):
            stack.pop()  # its part before an earlier break
        if not _IN_TORCH.search(frame.filename):
            stack.append(frame)
    return CountSite(f"graph break: {clip(_PLAINER.get(kind, kind), _LONGEST)}", frames_of(stack))


def recompile_site(reason: str, code: CodeType) -> CountSite:
    guard, _, trace = reason.partition("\nUser stack trace:")
    guard = _GUARD_COMMENT.sub("", re.sub(r"^[-\d/_]+: ", "", guard).partition("\n")[0])
    # These name an object by its address, which means nothing to a reader.
    guard = re.sub(r"___check_(obj|type)_id\((.+), \d+\).*", r"\2 is another \1", guard)
    guard = re.sub(r"another obj$", "another object", guard)
    used_at: list[Frame] = [(file, int(line)) for file, line in _FRAME.findall(trace)]
    stack = tuple(used_at or [(code.co_filename, code.co_firstlineno)])
    return CountSite(f"recompiled, as this guard failed: {clip(guard, _LONGEST)}", stack)


def _inside_compiled_code() -> list[traceback.FrameSummary]:
    """The functions that are running, from the compiled one inwards."""
    stack = traceback.extract_stack()
    names = [frame.filename for frame in stack]
    start = next((i for i, name in enumerate(names) if name.endswith("_dynamo/eval_frame.py")), 0)
    end = next((i for i, name in enumerate(names) if name.endswith("_dynamo/convert_frame.py")), 0)
    return stack[start:end]


def _function(frame: traceback.FrameSummary) -> tuple[str, str]:
    return frame.filename, _RESUMED.sub(r"\1", frame.name)
