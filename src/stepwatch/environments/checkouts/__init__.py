"""Our own copies of the project. Nothing that is written in one reaches the files of the user."""
