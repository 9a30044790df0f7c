"""`stepwatch bench`: the reference workloads, run in this process, as rows of figures."""
