"""Several ranks on one machine, all inside the process group of whoever starts them.

torchrun gives each rank a session of its own, where a comparison could neither freeze nor kill it.
"""
