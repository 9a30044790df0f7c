"""Everything that needs a CUDA device: its tests, the full presets, and real comparisons."""
