"""`stepwatch init`: looking at a repository, and working out the files that it needs."""
