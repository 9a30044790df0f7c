"""Backends and dtypes, as people write them."""

from stepwatch.errors import UserError

BACKENDS = ("cpu", "cuda", "mps", "mlx")
DTYPES = ("auto", "float32", "bfloat16", "float16")

_ALIASES = {
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "cuda:0": "cuda",
    "rocm": "cuda",
}


def parse_backend(value: object) -> str:
    return _parse(value, BACKENDS, "backend")


def parse_dtype(value: object) -> str:
    """Read `bf16`, `BFloat16` or `torch.bfloat16` itself."""
    return _parse(str(value).rpartition(".")[2], DTYPES, "dtype")


def _parse(value: object, known: tuple[str, ...], kind: str) -> str:
    name = str(value).strip().lower()
    name = _ALIASES.get(name, name)
    if name not in known:
        raise UserError(f"there is no {kind} {str(value)!r}. Use one of {', '.join(known)}.")
    return name
