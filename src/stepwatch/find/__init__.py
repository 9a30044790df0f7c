"""`stepwatch find`: the commit behind a change."""
