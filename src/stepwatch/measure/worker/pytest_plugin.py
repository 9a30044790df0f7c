"""pytest in a worker: it collects one file and sets tests up, and we do the timing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

import pytest

from .pytest_fixture import BenchmarkFixture, Measure
from .wire import Refusal

_NAMES = ("benchmark", "codspeed_benchmark")  # of the fixtures, and of the markers too
# Ahead of the user's own options. A project's `-m "not benchmark"` is meant for its other runs.
_OPTIONS = (
    *("--capture=no", "--color=no", "--tb=short", "--verbosity=-2", "--no-header", "--no-summary"),
    *("-m", "", "-o", "faulthandler_timeout=0"),
)
_OPTIONS_FOR_PLUGINS = {"xdist.plugin": "--numprocesses=0", "pytest_cov.plugin": "--no-cov"}
# They would interrupt a worker that waits for its turn, run a test elsewhere, or vary its seed.
_INTERFERING = ("pytest_timeout", "pytest_forked", "pytest_randomly", "pytest_rerunfailures")
_OTHER_MEASURING = (
    *("benchmark_skip", "benchmark_only", "benchmark_autosave", "benchmark_save"),
    *("benchmark_json", "benchmark_compare", "benchmark_compare_fail", "codspeed"),
)


def collect(arguments: list[str], use: Callable[[list[Any]], None]) -> None:
    """Call `use` with the benchmarks, inside pytest's session."""
    plugin = _Plugin(use)
    status = pytest.main([*_OPTIONS, *arguments], [plugin])
    if plugin.error:
        raise plugin.error
    if not plugin.was_used:  # it has said why, on standard error
        raise Refusal(failure=plugin.complaint or f"pytest exited with {status!r}", traceback="")


def run_test(item: Any, measure: Measure) -> None:
    """Set the test up, run it and tear it down, but keep the fixtures of wider scope."""
    plugin: _Plugin = item.config.pluginmanager.get_plugin(_Plugin.__name__)
    plugin.measure, plugin.refusal = measure, None
    if not set(_NAMES) & set(item.fixturenames):  # a marker asks for the whole test to be timed
        item.runtest = lambda: BenchmarkFixture(item, measure)(_body_of(item))
    item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
    if getattr(item, "_instance", None) is not None:  # another run gets a new one
        del item._instance
        item._obj = None
    if plugin.refusal:
        raise plugin.refusal


def _body_of(item: Any) -> Callable[[], object]:
    if type(item) is not pytest.Function or inspect.iscoroutinefunction(item.obj):
        return functools.partial(type(item).runtest, item)  # only a plugin knows how to call it
    arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
    return functools.partial(item.obj, **arguments)


class _Plugin:
    def __init__(self, use: Callable[[list[Any]], None]) -> None:
        self.__name__ = type(self).__name__  # pytest registers it by this
        self.was_used = False
        self.error: BaseException | None = None
        self.complaint = ""
        self.refusal: Refusal | None = None  # of the test that is running
        self.measure: Measure | None = None
        self._use = use

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, args: list[str]
    ) -> Generator[None, Any, None]:
        loaded = set(map(_name_of, early_config.pluginmanager.get_plugins()))
        args.extend(option for name, option in _OPTIONS_FOR_PLUGINS.items() if name in loaded)
        early_config.known_args_namespace.cov_source = []
        outcome = yield
        if outcome.excinfo:
            error = outcome.excinfo[1]
            cause = error.__cause__ or error
            self.complaint = f"{type(cause).__name__}: {cause}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo and not self.complaint:
            said = str(outcome.excinfo[1])
            problem = said.partition("error: ")[2] or said
            self.complaint = f"pytest: {problem.strip().splitlines()[0]}"
            if "unrecognized" in problem:
                self.complaint += ". Install the plugin that adds it beside stepwatch."

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        for name in _OTHER_MEASURING:
            if getattr(config.option, name, None):
                setattr(config.option, name, None)
        for name in _NAMES:
            config.addinivalue_line("markers", f"{name}: a benchmark")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        manager = session.config.pluginmanager
        for plugin in manager.get_plugins():
            if _name_of(plugin) in _INTERFERING:
                manager.unregister(plugin)
        # After the installed plugins, so that ours replace theirs. A conftest's wrap ours.
        manager.register(_Fixtures(self))

    def pytest_internalerror(self, excinfo: Any) -> None:
        """Note an error in pytest itself, or in a hook of a conftest.py."""
        self.complaint = f"{excinfo.typename}: {excinfo.value}"

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self.error = self.error or Refusal(skip=_skip_reason(report))
        elif report.failed:
            said = [
                line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "
            ]
            summary = said[-1] if said else report.longreprtext.partition("\n")[0]
            self.error = Refusal(failure=summary, traceback=report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self.was_used = True
        if not self.error:
            try:
                self._use(list(filter(_is_benchmark, session.items)))
            except Exception as error:
                self.error = error
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self.refusal or report.passed:
            return
        if report.skipped:
            self.refusal = Refusal(skip=_skip_reason(report))
            return
        error = call.excinfo and call.excinfo.value
        summary = f"{type(error).__name__}: {error}" if error else report.longreprtext
        if missing := isinstance(error, pytest.FixtureLookupError) and error.argname:
            summary = f"there is no fixture {missing!r}. Install its plugin beside stepwatch."
        summary = summary.strip().partition("\n")[0].removesuffix(":")
        self.refusal = Refusal(failure=summary, traceback=report.longreprtext)


class _Fixtures:
    def __init__(self, plugin: _Plugin) -> None:
        self._plugin = plugin

    @pytest.fixture
    def benchmark(self, request: Any) -> BenchmarkFixture:
        assert self._plugin.measure
        return BenchmarkFixture(request.node, self._plugin.measure)

    @pytest.fixture
    def codspeed_benchmark(self, request: Any) -> BenchmarkFixture:
        assert self._plugin.measure
        return BenchmarkFixture(request.node, self._plugin.measure)


def _name_of(plugin: object) -> str:
    return plugin.__name__ if inspect.ismodule(plugin) else ""


def _is_benchmark(item: Any) -> bool:
    return isinstance(item, pytest.Function) and any(
        name in item.fixturenames or item.get_closest_marker(name) for name in _NAMES
    )


def _skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"it is expected to fail: {report.wasxfail}".removesuffix(": ")
    return str(report.longrepr[-1]).removeprefix("Skipped: ")
