"""Users' own functions and estimators among settings, turned into the names that settings can hold."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from segdask.core import plugins
from segdask.core.settings import Settings
from segdask.dataflow.fingerprint import fingerprint


def register(plugin: Any) -> str:
    """Make a function or an estimator known, and return its name."""
    named = plugin.func if isinstance(plugin, partial) else plugin
    name = getattr(named, "__name__", type(named).__name__)
    if name == "<lambda>" or isinstance(plugin, partial):  # its name does not tell it from another
        name = f"{name.strip('<>')}-{fingerprint(plugin)[:8]}"
    plugins.given[name] = plugin
    return name


def plug_in(value: Any) -> Any:
    """Return changes to settings with each plug-in as a table: its name, and a fingerprint of its code."""
    if isinstance(value, list | tuple):
        return [plug_in(entry) for entry in value]
    if isinstance(value, Mapping):
        for key in [
            key for key in value if str(key).endswith(".use") and isinstance(value[key], str)
        ]:  # as --set has it
            value = {key[:-4]: {"use": value[key]}} | {k: entry for k, entry in value.items() if k != key}
        if "use" not in value:
            return {key: plug_in(entry) for key, entry in value.items()}
        name = value["use"] if isinstance(value["use"], str) else register(value["use"])
        return {**value, "name": "plugin", "use": name, "version": fingerprint(plugins.find(name))}
    is_plugin = (callable(value) or hasattr(value, "fit")) and not isinstance(value, Settings)
    return plug_in({"use": value}) if is_plugin else value


def versions(table: Any) -> list[str]:
    """Return the fingerprints of the segmenters and descriptors that a model's settings name, as they are now."""
    return [fingerprint(plugins.find(name)) for name in _names(table["description"])]


def _names(table: Any) -> Iterator[str]:
    if isinstance(table, dict) and table.get("name") == "plugin":
        yield table["use"]
    elif isinstance(table, dict | list):
        for entry in table.values() if isinstance(table, dict) else table:
            yield from _names(entry)
