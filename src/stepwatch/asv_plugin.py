"""What asv loads in order to offer the `overlay` environment type.

Enable it in asv.conf.json with `"plugins": [".stepwatch.asv_plugin"]` and
`"environment_type": "overlay"`.
"""

from stepwatch.environments.overlay import Overlay  # noqa: F401 - asv finds it by its tool_name

__all__: list[str] = []
