"""The libraries' telemetry is off while we use them, and the process is then as it was."""

import builtins
import importlib
import os
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from segdask.core.errors import SegdaskError
from segdask.features.network import checkpoint, sessions
from tests.networks import write_onnx


@pytest.mark.parametrize("users_value", [None, "true"])
def test_onnx_runtime_is_imported_with_its_telemetry_off(monkeypatch, users_value):
    # The runtime is first imported under the suite's own switch, so it stays quiet in any case.
    importlib.import_module("onnxruntime")
    graph = Path(write_onnx("net.onnx")).read_bytes()
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if users_value:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", users_value)
    seen = set()
    usual_import = builtins.__import__

    def spy(name, *arguments, **keywords):
        if name == "onnxruntime":
            seen.add(os.environ.get("ORT_DISABLE_TELEMETRY"))
        return usual_import(name, *arguments, **keywords)

    monkeypatch.setattr(builtins, "__import__", spy)
    before = dict(os.environ)
    sessions.open_session(graph)
    assert seen == {users_value or "1"}
    assert os.environ == before


def test_the_hub_is_asked_with_its_telemetry_off_even_if_it_was_imported_before(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    seen = []

    def download(name, **options):
        seen.append(constants.HF_HUB_DISABLE_TELEMETRY)
        seen.append(os.environ.get("HF_HUB_DISABLE_TELEMETRY"))
        raise OSError("there is no such network")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    before = dict(os.environ)
    with pytest.raises(SegdaskError, match="no such network"):
        checkpoint.find_checkpoint("nobody/nothing", "", "")
    assert seen == [True, "1"]
    assert constants.HF_HUB_DISABLE_TELEMETRY is False
    assert os.environ == before
