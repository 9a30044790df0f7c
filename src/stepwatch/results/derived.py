"""Which benchmark a derived metric restates."""


def source_names(function: str, arguments: str, derived_from: str) -> tuple[str, ...]:
    """The names that `derived_from` may mean, nearest first. `arguments` is "(1, 2)" or ""."""
    scope = function.rpartition(".")[0]
    functions = (f"{scope}.{derived_from}", f"{scope}.track_{derived_from}", derived_from)
    return (*(name + arguments for name in functions), derived_from)
