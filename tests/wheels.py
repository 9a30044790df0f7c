"""Small wheels in a folder, which pip takes for its index."""

import zipfile


class Wheels:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}

    def add(self, name, version, cost=1, requires=(), files=None):
        """Its module has `COST`."""
        info = f"{name}-{version}.dist-info"
        fields = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", f"COST = {cost}")
            wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *fields]))
            wheel.writestr(
                f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
            )
            for path, text in (files or {}).items():
                wheel.writestr(path, text)
            wheel.writestr(f"{info}/RECORD", "")
