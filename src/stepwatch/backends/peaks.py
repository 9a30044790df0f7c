"""Dense peak FLOP/s of accelerators.

Vendor figures, as cited by stas00/ml-engineering, llm.c, torchtitan, Lightning and Composer.
"""

_KINDS = ("float32", "tf32", "bfloat16", "float16")
_A100 = (19.5, 156, 312, 312)

# Whole names only: an L40S is not an L4, an H200 NVL is not an H200, a MIG slice is not its card.
_TERAFLOPS: dict[str, tuple[float | None, ...]] = {
    "NVIDIA H100 80GB HBM3": (67, 494.7, 989.4, 989.4),
    "NVIDIA H100 PCIe": (51.2, 378, 756, 756),
    "NVIDIA H100 NVL": (60, 417.5, 835.5, 835.5),
    "NVIDIA H200": (67, 494.5, 989, 989),
    "NVIDIA B200": (80, 1125, 2250, 2250),
    "NVIDIA A100-SXM4-40GB": _A100,
    "NVIDIA A100-SXM4-80GB": _A100,
    "NVIDIA A100-PCIE-40GB": _A100,
    "NVIDIA A100 80GB PCIe": _A100,
    "NVIDIA L40S": (91.6, 183, 362, 362),
    "NVIDIA L4": (30.3, 60, 121, 121),
    "NVIDIA A10": (31.2, 62.5, 125, 125),
    "Tesla T4": (8.1, None, None, 65),
    "Tesla V100-SXM2-16GB": (15.7, None, None, 125),
    "Tesla V100-SXM2-32GB": (15.7, None, None, 125),
    "NVIDIA GeForce RTX 3090": (35.6, 35.6, 71, 71),
    "NVIDIA GeForce RTX 4090": (82.6, 82.6, 165.2, 165.2),
    "AMD Instinct MI300X": (163.4, 653.7, 1307.4, 1307.4),
}


def listed_peak_flops_per_s(device_name: str, kind: str) -> float | None:
    """`kind` is a dtype or "tf32". None when the device, or that kind on it, is not listed."""
    teraflops = dict(zip(_KINDS, _TERAFLOPS.get(device_name.strip(), ()), strict=False)).get(kind)
    return teraflops * 1e12 if teraflops else None
