"""The memory, bandwidth and dense peak FLOP/s of accelerators.

Rates are the vendors' figures, as cited by stas00/ml-engineering, llm.c, torchtitan, Lightning and
Composer. Sizes are what the driver reports, which is a little under the size on the box.
"""

import difflib
from dataclasses import dataclass

from stepwatch.errors import UserError

_KINDS = ("float32", "tf32", "bfloat16", "float16")

# MiB, GB/s, and TFLOP/s in each of `_KINDS`.
# Whole names only: an L40S is not an L4, an H200 NVL is not an H200, a MIG slice is not its card.
_CARDS: dict[str, tuple[int, int, tuple[float | None, ...]]] = {
    "NVIDIA H100 80GB HBM3": (81_559, 3350, (67, 494.7, 989.4, 989.4)),
    "NVIDIA H100 PCIe": (81_559, 2000, (51.2, 378, 756, 756)),
    "NVIDIA H100 NVL": (95_830, 3900, (60, 417.5, 835.5, 835.5)),
    "NVIDIA H200": (143_771, 4800, (67, 494.5, 989, 989)),
    "NVIDIA B200": (183_359, 8000, (80, 1125, 2250, 2250)),
    "NVIDIA A100-SXM4-40GB": (40_960, 1555, (19.5, 156, 312, 312)),
    "NVIDIA A100-SXM4-80GB": (81_920, 2039, (19.5, 156, 312, 312)),
    "NVIDIA A100-PCIE-40GB": (40_960, 1555, (19.5, 156, 312, 312)),
    "NVIDIA A100 80GB PCIe": (81_920, 1935, (19.5, 156, 312, 312)),
    "NVIDIA L40S": (46_068, 864, (91.6, 183, 362, 362)),
    "NVIDIA L4": (23_034, 300, (30.3, 60, 121, 121)),
    "NVIDIA A10": (23_028, 600, (31.2, 62.5, 125, 125)),
    "Tesla T4": (15_360, 320, (8.1, None, None, 65)),
    "Tesla V100-SXM2-16GB": (16_384, 900, (15.7, None, None, 125)),
    "Tesla V100-SXM2-32GB": (32_768, 900, (15.7, None, None, 125)),
    "NVIDIA GeForce RTX 3090": (24_576, 936, (35.6, 35.6, 71, 71)),
    "NVIDIA GeForce RTX 4090": (24_564, 1008, (82.6, 82.6, 165.2, 165.2)),
    "AMD Instinct MI300X": (196_592, 5300, (163.4, 653.7, 1307.4, 1307.4)),
}


@dataclass(frozen=True)
class Card:
    memory_bytes: int
    bytes_per_s: float
    flops_per_s: dict[str, float]  # by dtype or "tf32", for those that it has units for


def find_card(name: str) -> Card:
    if name not in _CARDS:
        near = [each for each in _CARDS if str(name).lower() in each.lower()]
        near = near or difflib.get_close_matches(str(name), _CARDS) or list(_CARDS)
        raise UserError(
            f"there is no device called {name!r}. Use its whole name, such as "
            f"{', '.join(map(repr, near))}. For another card, set device_memory_bytes instead."
        )
    mebibytes, gb_per_s, teraflops = _CARDS[name]
    rates = {kind: rate * 1e12 for kind, rate in zip(_KINDS, teraflops, strict=True) if rate}
    return Card(mebibytes * 2**20, gb_per_s * 1e9, rates)


def listed_peak_flops_per_s(device_name: str, kind: str) -> float | None:
    """The peak for a dtype or "tf32". None when the device, or that kind on it, is not listed."""
    name = device_name.strip()
    return find_card(name).flops_per_s.get(kind) if name in _CARDS else None
