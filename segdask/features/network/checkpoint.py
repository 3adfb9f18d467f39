"""A pretrained network's files, from the Hugging Face hub or a folder.

Only JSON and safetensors are ever read, since other formats can run code.
"""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from segdask.core.errors import SegdaskError
from segdask.core.extras import require
from segdask.core.settings import suggest
from segdask.core.types import Floats
from segdask.features.network.telemetry import no_hub_telemetry

RUNTIME = ("onnxruntime", "onnx", "safetensors")
"""The libraries that running a network needs."""

# The hub's names for files and for types of network.
_WEIGHTS = "model.safetensors"
_CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_MODEL_TYPES = ("dinov2", "dinov2_with_registers", "vit")
# ImageNet's statistics serve where a network names none.
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}

NetworkConfig = dict[str, Any]
"""The JSON of the network's config and of its preprocessor's, merged."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    sha256: str
    folder: Path
    config: NetworkConfig = field(compare=False)

    @property
    def patch_size(self) -> int:
        return self.config["patch_size"]

    def weights(self, under: str = "") -> dict[str, Floats]:
        """Read the arrays whose names start with `under`, and no others.

        The names lose the prefix that a network with a head gives them.
        """
        safetensors = require("safetensors", "deep")
        prefix = f"{self.config['model_type']}."
        weights = {}
        with safetensors.safe_open(self.folder / _WEIGHTS, framework="np") as file:
            for key in file.keys():  # noqa: SIM118, as the file is no mapping
                name = key.removeprefix(prefix)
                if name.startswith(under):
                    weights[name] = file.get_tensor(key).astype(np.float32, copy=False)
        return weights


@lru_cache(8)
def find_checkpoint(name: str, revision: str, sha256: str) -> Checkpoint:
    """Return the network's files, fetched if need be. With `sha256`, other weights are refused."""
    for module in RUNTIME:
        require(module, "deep", load=False)
    folder = Path(name).expanduser()
    if folder.is_dir() or folder.is_absolute() or name.startswith((".", "~")):
        name = os.path.abspath(folder)
        revision = ""
    else:
        folder = _fetch(name, revision)
        revision = folder.name
    try:
        config = _read_config(folder)
        _require_runnable(config, name)
        with open(folder / _WEIGHTS, "rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError as error:
        raise SegdaskError(
            f"The backbone {name} has no {Path(error.filename).name}. "
            f"It needs {_CONFIG} and {_WEIGHTS}; "
            "weights in other formats are not loaded, since they can run code."
        ) from None
    if sha256 and found != sha256:
        raise SegdaskError(
            f"The backbone {name} has other weights than the model was trained with: "
            f"their SHA-256 starts {found[:12]}, not {sha256[:12]}. "
            "Name the right ones with --set description.words.0.model=…"
        )
    return Checkpoint(name, revision, found, Path(os.path.abspath(folder)), config)


@no_hub_telemetry()
def _fetch(name: str, revision: str) -> Path:
    """Return the network's folder in the hub's cache, asking the hub only if it is not there."""
    hub = require("huggingface_hub", "deep")
    try:
        cached = _find_in_cache(hub, name, revision)
        if cached:
            return cached
        wanted = [_WEIGHTS, _CONFIG, _PREPROCESSOR]
        return Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=wanted))
    except Exception as error:  # the hub's client raises many types
        raise SegdaskError(
            f"The backbone {name} is not a folder, and cannot be had from the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None


def _find_in_cache(hub: ModuleType, name: str, revision: str) -> Path | None:
    weights = hub.try_to_load_from_cache(name, _WEIGHTS, revision=revision or None)
    if not isinstance(weights, str):
        return None
    folder = Path(weights).parent
    # Each of these must be there, or be known not to exist.
    for file in (_CONFIG, _PREPROCESSOR):
        if not hub.try_to_load_from_cache(name, file, revision=folder.name):
            return None
    return folder


def _read_config(folder: Path) -> NetworkConfig:
    config = dict(_IMAGENET)
    if (folder / _PREPROCESSOR).exists():
        config |= _read_json(folder / _PREPROCESSOR)
    return config | _read_json(folder / _CONFIG)


def _read_json(path: Path) -> NetworkConfig:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise SegdaskError(f"{path} is not a JSON table.") from None


def _require_runnable(config: NetworkConfig, name: str) -> None:
    model_type = str(config.get("model_type"))
    if model_type not in _MODEL_TYPES:
        raise SegdaskError(
            f"The backbone {name} is of the type {model_type}, which cannot be run. "
            f"{suggest(model_type, _MODEL_TYPES)}"
        )
    if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") != "gelu":
        raise SegdaskError(
            f"The backbone {name} has an activation other than GELU, and cannot be run."
        )
