"""Users' own functions and estimators, turned into the names that settings can hold.

In settings, a plug-in is the table `{"name": "plugin", "use": <its name>, "version": <a
fingerprint of its code>}`.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from segdask.core import plugins
from segdask.core.settings import Chosen, Settings, as_table, from_table
from segdask.dataflow.keys.fingerprint import fingerprint
from segdask.pipelines.plugin_names import name_digest

# The characters of the digest in a name such as `lambda-1a2b3c4d`. Model files hold such names.
_DIGEST_LENGTH = 8
_NAME_WITH_DIGEST = re.compile(rf"(?P<stem>.+-)[0-9a-f]{{{_DIGEST_LENGTH}}}")

log = logging.getLogger("segdask")


def register(plugin: object) -> str:
    """Make a function or an estimator known, and return its name."""
    named = plugin.func if isinstance(plugin, partial) else plugin
    name = getattr(named, "__name__", type(named).__name__)
    if name == "<lambda>" or isinstance(plugin, partial):
        # Its name alone does not tell it from another.
        name = f"{name.strip('<>')}-{name_digest(plugin)[:_DIGEST_LENGTH]}"
    plugins.given[name] = plugin
    return name


def plug_in(changes: Mapping[str, object]) -> dict[str, Any]:
    """Return changes to settings with each plug-in, at any depth, as its table."""
    changes = _with_nested_use(changes)
    if "use" not in changes:
        return {key: _plug_in_value(value) for key, value in changes.items()}
    plugin = changes["use"]
    name = plugin if isinstance(plugin, str) else register(plugin)
    return {**changes, "name": "plugin", "use": name, "version": _present_version(name)}


def _plug_in_value(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plug_in_value(entry) for entry in value]
    if isinstance(value, Mapping):
        return plug_in(value)
    if not isinstance(value, Settings) and (callable(value) or hasattr(value, "fit")):
        return plug_in({"use": value})
    return value


def _with_nested_use(changes: Mapping[str, object]) -> dict[str, object]:
    """Turn `{"a.use": name}`, as `--set` gives it, into `{"a": {"use": name}}`.

    Those come first, so that the other changes apply to the plug-ins that they choose.
    """
    chosen: dict[str, object] = {}
    others = {}
    for key, value in changes.items():
        if str(key).endswith(".use") and isinstance(value, str):
            chosen[key.removesuffix(".use")] = {"use": value}
        else:
            others[key] = value
    return chosen | others


def versions(table: Mapping[str, object]) -> list[str]:
    """Return the present fingerprints of the segmenters and descriptors that settings plug in."""
    names = [entry["use"] for entry in _plugin_tables(table["description"])]
    return [_present_version(name) for name in names]


def _present_version(name: str) -> str:
    plugins.versions[name] = fingerprint(plugins.find(name))
    return plugins.versions[name]


def register_for(settings: Settings, given: Iterable[object]) -> None:
    """Make the plug-ins known that are given for a model.

    The digest in the name of a lambda or a partial changes with the versions of Python and of
    packages. So one that has none of the model's names takes the name that is missing, if there is
    no other way to pair them.
    """
    registered = {register(plugin) for plugin in given}
    wanted = {entry["use"] for entry in _plugin_tables(as_table(settings))}
    missing = wanted - plugins.given.keys()
    for name in sorted(missing):
        match = _NAME_WITH_DIGEST.fullmatch(name)
        if match is None:
            continue
        rivals = [other for other in missing if other.startswith(match["stem"])]
        candidates = [other for other in registered - wanted if other.startswith(match["stem"])]
        if len(rivals) == 1 and len(candidates) == 1:
            log.warning(
                f"The plug-in {candidates[0]} is taken for the model's {name}: "
                "its code or its packages differ."
            )
            plugins.given[name] = plugins.given[candidates[0]]


def with_versions_of(trained: Settings, settings: Chosen) -> Chosen:
    """Return the settings with the names and versions that a trained model has for their plug-ins.

    A version holds only on one machine, or for one run, so it must not count as a changed setting.
    """
    unmatched = list(_plugin_tables(as_table(trained)))
    table = as_table(settings)
    for entry in _plugin_tables(table):
        matches = [own for own in unmatched if _is_same_plugin(own["use"], entry["use"])]
        if matches:
            unmatched.remove(matches[0])
            entry.update(use=matches[0]["use"], version=matches[0]["version"])
    return from_table(table, type(settings))


def _is_same_plugin(name: str, other: str) -> bool:
    if name == other:
        return True
    return name in plugins.given and plugins.given[name] is plugins.given.get(other)


def _plugin_tables(value: object) -> Iterator[dict[str, str]]:
    """Yield the table of each plug-in among some settings, which are given as plain values."""
    if isinstance(value, dict) and value.get("name") == "plugin":
        yield value
    elif isinstance(value, dict):
        yield from _plugin_tables(list(value.values()))
    elif isinstance(value, list):
        for entry in value:
            yield from _plugin_tables(entry)
