"""`stepwatch calibrate`: what this machine and this budget can detect."""
