"""The graphs that a process has been handed, so that it need not reach their files or the hub.

A model hands over those that its file carries. In training, workers get them from the work store.
"""

from segdask.core.digests import digest

_graphs: dict[str, bytes] = {}


def provide(graph: bytes) -> str:
    """Hand over an ONNX graph, and return the digest by which a backbone names it."""
    name = digest(graph)
    _graphs.setdefault(name, graph)
    return name


def provided(name: str) -> bytes | None:
    return _graphs.get(name)
