"""The command line: one thin module a command, each importing its machinery only when run."""
