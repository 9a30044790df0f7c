"""How a long measurement says what it is doing."""


class Progress:
    """Says nothing. The command line passes one that does."""

    def stage(self, text: str) -> None:
        """A new phase has begun."""

    def say(self, text: str) -> None:
        """Something has happened that should stay on the screen."""

    def sampling(self, name: str, decided: int, total: int, left_s: float) -> None:
        """The benchmark `name` is about to get another pair of processes."""
