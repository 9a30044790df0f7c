"""`stepwatch demo`: the whole job, on a throw-away repository with a real regression."""
