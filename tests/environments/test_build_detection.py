import pytest

from stepwatch.environments.build_detection import needs_isolated_build


@pytest.mark.parametrize(
    ("installed", "isolated"),
    [
        ({}, True),
        ({"setuptools": "65.5.0"}, True),
        ({"setuptools": "65.5.0", "wheel": "0.43.0"}, False),
        ({"setuptools": "70.1.0"}, False),
    ],
)
def test_build_tools_are_fetched_when_the_hosts_cannot_make_a_wheel(tmp_path, installed, isolated):
    (tmp_path / "setup.py").touch()
    for name, version in installed.items():
        (info := tmp_path / f"site/{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    assert needs_isolated_build(tmp_path, [str(tmp_path / "site")]) == isolated
