"""Everything that needs a CUDA or Apple GPU: its tests, the full presets, and real comparisons."""
