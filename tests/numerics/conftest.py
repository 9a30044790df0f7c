from tests.workloads.fixtures import one_thread_and_no_selection  # noqa: F401
