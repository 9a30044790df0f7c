import contextlib
import sys

# Stock asv starts a process for each metric of each cell. With `"launch_method": "forkserver"`
# they all fork from the one that imports this package, and so can share these slow imports.
if sys.platform == "linux" and sys.argv[1:2] == ["run_server"]:
    with contextlib.suppress(ImportError):
        import torch._dynamo  # noqa: F401
        import transformers.modeling_utils  # noqa: F401
