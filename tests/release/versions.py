"""The asv versions of a suite's benchmarks, as stock asv discovers them."""

import json
import subprocess
import sys

_DISCOVER = "import sys, asv_runner.discovery as d; d.list_benchmarks(sys.argv[1], sys.stdout)"


def versions_of(suite):
    """By class, each version with the methods that have it. Most classes have one version."""
    command = [sys.executable, "-B", "-P", "-c", _DISCOVER, str(suite)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    found = {}
    for benchmark in json.loads(done.stdout):
        owner, _, method = benchmark["name"].rpartition(".")
        found.setdefault(owner, {}).setdefault(benchmark["version"], []).append(method)
    return found


def by_benchmark(versions):
    return {
        f"{owner}.{method}": version
        for owner, own in versions.items()
        for version, methods in own.items()
        for method in methods
    }
