"""The libraries' telemetry is off while we use them, and the process is then as it was."""

import json
import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from segdask.core.errors import SegdaskError
from segdask.features.network import checkpoint, transformer
from tests.naive import network


@pytest.mark.parametrize("users_value", [None, "true"])
def test_onnx_runtime_is_imported_with_its_telemetry_off(monkeypatch, tmp_path, users_value):
    # The runtime is first imported under the suite's own switch, so it stays quiet in any case.
    runtime = transformer.require("onnxruntime", "deep")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if users_value:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", users_value)
    seen = []

    def require(module, extra):
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        return runtime

    monkeypatch.setattr(transformer, "require", require)
    monkeypatch.setattr(transformer, "user_cache_path", lambda name: tmp_path / name)
    config, weights = network.random_weights(np.random.default_rng(0), "dinov2")
    Path("config.json").write_text(json.dumps(config))
    save_file(weights, "model.safetensors")

    before = dict(os.environ)
    transformer.Transformer(checkpoint.find_checkpoint(str(tmp_path), "", ""), (1.0,), False, False)
    assert seen == [users_value or "1"]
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
