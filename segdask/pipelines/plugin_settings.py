"""Users' own functions and estimators among settings, turned into the names that settings can hold."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from segdask.core import plugins
from segdask.core.settings import Chosen, Settings, as_table, from_table
from segdask.dataflow.fingerprint import fingerprint
from segdask.pipelines.plugin_names import name_digest

log = logging.getLogger("segdask")


def register(plugin: Any) -> str:
    """Make a function or an estimator known, and return its name."""
    named = plugin.func if isinstance(plugin, partial) else plugin
    name = getattr(named, "__name__", type(named).__name__)
    if name == "<lambda>" or isinstance(plugin, partial):  # its name does not tell it from another
        name = f"{name.strip('<>')}-{name_digest(plugin)[:8]}"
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
            value = {key[:-4]: {"use": value[key]}} | {
                k: entry for k, entry in value.items() if k != key
            }
        if "use" not in value:
            return {key: plug_in(entry) for key, entry in value.items()}
        name = value["use"] if isinstance(value["use"], str) else register(value["use"])
        return {**value, "name": "plugin", "use": name, "version": fingerprint(plugins.find(name))}
    is_plugin = (callable(value) or hasattr(value, "fit")) and not isinstance(value, Settings)
    return plug_in({"use": value}) if is_plugin else value


def versions(table: Any) -> list[str]:
    """Return the fingerprints of the segmenters and descriptors that a model's settings name, as they are now."""
    return [fingerprint(plugins.find(entry["use"])) for entry in _entries(table["description"])]


def register_for(settings: Settings, given: Iterable[Any]) -> None:
    """Make the plug-ins known that are given for a model.

    The digest in the name of a lambda or a partial changes with the versions of Python and of packages. So one
    that has none of the model's names takes the name that is missing, if there is no other way to pair them.
    """
    registered = {register(plugin) for plugin in given}
    wanted = {entry["use"] for entry in _entries(as_table(settings))}
    missing = wanted - plugins.given.keys()
    for name in sorted(missing):
        if not (match := re.fullmatch(r"(.+-)[0-9a-f]{8}", name)):
            continue
        rivals = [other for other in missing if other.startswith(match[1])]
        spare = [other for other in registered - wanted if other.startswith(match[1])]
        if len(rivals) == len(spare) == 1:
            log.warning(
                f"The plug-in {spare[0]} is taken for the model's {name}: its code or its packages differ."
            )
            plugins.given[name] = plugins.given[spare[0]]


def with_versions_of(trained: Settings, settings: Chosen) -> Chosen:
    """Return the settings with the plug-ins' versions that a model has: those hold on one machine, or for one run."""
    kept = list(_entries(as_table(trained)))
    table = as_table(settings)
    for entry in _entries(table):
        if same := [own for own in kept if _same_plugin(own["use"], entry["use"])]:
            kept.remove(same[0])
            entry.update(use=same[0]["use"], version=same[0]["version"])
    return from_table(table, type(settings))


def _same_plugin(name: str, other: str) -> bool:
    return name == other or (
        name in plugins.given and plugins.given[name] is plugins.given.get(other)
    )


def _entries(table: Any) -> Iterator[dict[str, Any]]:
    if isinstance(table, dict) and table.get("name") == "plugin":
        yield table
    elif isinstance(table, dict | list):
        for entry in table.values() if isinstance(table, dict) else table:
            yield from _entries(entry)
