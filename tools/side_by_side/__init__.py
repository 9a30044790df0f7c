"""stepwatch and stock asv, on repositories whose true slowdowns are known."""
