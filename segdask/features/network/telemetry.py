"""Keeps the libraries from reporting to their makers, and leaves the environment as it was."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The switches are the whole process's, so one thread must not undo them while another needs them.
_switching = threading.RLock()


@contextmanager
def no_runtime_telemetry() -> Iterator[None]:
    """Import ONNX Runtime inside this. It reads its switch once, when it is first imported."""
    with _variable_set("ORT_DISABLE_TELEMETRY"):
        yield


@contextmanager
def no_hub_telemetry() -> Iterator[None]:
    """Call the Hugging Face hub inside this.

    Its client copies the variable into a constant on import, and consults that on each request.
    Its downloader, `hf_xet`, looks for the variable itself.
    """
    # This import comes first, so that the value to go back to is the user's own.
    from huggingface_hub import constants

    with _variable_set("HF_HUB_DISABLE_TELEMETRY"):
        usual = constants.HF_HUB_DISABLE_TELEMETRY
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = usual


@contextmanager
def _variable_set(name: str) -> Iterator[None]:
    """Set an environment variable to 1 for a while, unless the user has set it."""
    with _switching:
        is_ours = name not in os.environ
        os.environ.setdefault(name, "1")
        try:
            yield
        finally:
            if is_ours:
                del os.environ[name]
