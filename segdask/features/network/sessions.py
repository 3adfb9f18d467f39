"""Loading an ONNX graph into ONNX Runtime, and keeping the graphs that we build."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from segdask.core.digests import digest_of, digest_of_pieces, seal, unseal
from segdask.features.network.checkpoint import Checkpoint
from segdask.features.network.telemetry import no_runtime_telemetry

_FATAL_ONLY = 4  # ONNX Runtime's least verbose level of logging


@no_runtime_telemetry()
def open_session(graph: bytes, on_gpu: bool = False) -> Any:
    """Return a session that computes on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    options.enable_mem_pattern = False  # a pattern would be kept for every shape
    # A graph may name files to take its weights from. Nothing can be found under this folder.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    providers = ["CPUExecutionProvider"]
    if on_gpu:
        onnxruntime.preload_dlls()
        providers.insert(0, "CUDAExecutionProvider")
    return onnxruntime.InferenceSession(graph, options, providers)


def cached_graph(build: Callable[..., bytes], checkpoint: Checkpoint, *options: object) -> bytes:
    """Return `build(checkpoint, *options)`, from the user's cache if it is there and undamaged.

    Building a graph takes up to a second, most of it to import onnx.
    """
    key = digest_of(
        _builders_version(), build.__module__, checkpoint.sha256, checkpoint.config, options
    )
    path = user_cache_path("segdask") / "networks" / key
    with suppress(OSError):
        cached = unseal(path.read_bytes())
        if cached is not None:
            return cached
    graph = build(checkpoint, *options)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(seal(graph))
    return graph


@cache
def _builders_version() -> str:
    """Return a digest of this folder's code, which holds all that builds a graph."""
    return digest_of_pieces(
        path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))
    )
