"""`stepwatch run`: measuring commits into the history."""
