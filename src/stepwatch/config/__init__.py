"""Reading `asv.conf.json`."""
