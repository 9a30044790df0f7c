"""The memory of the accelerators in `peaks.py`, under the same names.

Bandwidths are the vendors' figures. Sizes are what the driver reports, which is a little under the
size on the box.
"""

import difflib
from dataclasses import dataclass

from stepwatch.errors import UserError

_MEBIBYTES_AND_GB_PER_S = {
    "NVIDIA H100 80GB HBM3": (81_559, 3350),
    "NVIDIA H100 PCIe": (81_559, 2000),
    "NVIDIA H100 NVL": (95_830, 3900),
    "NVIDIA H200": (143_771, 4800),
    "NVIDIA B200": (183_359, 8000),
    "NVIDIA A100-SXM4-40GB": (40_960, 1555),
    "NVIDIA A100-SXM4-80GB": (81_920, 2039),
    "NVIDIA A100-PCIE-40GB": (40_960, 1555),
    "NVIDIA A100 80GB PCIe": (81_920, 1935),
    "NVIDIA L40S": (46_068, 864),
    "NVIDIA L4": (23_034, 300),
    "NVIDIA A10": (23_028, 600),
    "Tesla T4": (15_360, 320),
    "Tesla V100-SXM2-16GB": (16_384, 900),
    "Tesla V100-SXM2-32GB": (32_768, 900),
    "NVIDIA GeForce RTX 3090": (24_576, 936),
    "NVIDIA GeForce RTX 4090": (24_564, 1008),
    "AMD Instinct MI300X": (196_592, 5300),
}


@dataclass(frozen=True)
class Card:
    name: str
    memory_bytes: int
    bytes_per_s: float


def find_card(name: str) -> Card:
    known = _MEBIBYTES_AND_GB_PER_S
    if name not in known:
        near = [each for each in known if str(name).lower() in each.lower()]
        near = near or difflib.get_close_matches(str(name), known) or list(known)
        raise UserError(
            f"there is no device called {name!r}. Use its whole name, such as "
            f"{', '.join(map(repr, near))}. For another card, set device_memory_bytes instead."
        )
    mebibytes, gb_per_s = known[name]
    return Card(name, mebibytes * 2**20, gb_per_s * 1e9)
