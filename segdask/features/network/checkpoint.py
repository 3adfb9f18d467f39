"""A pretrained network's files, from the Hugging Face hub or a folder. Only JSON and safetensors are ever read."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from segdask.core.errors import SegdaskError
from segdask.core.extras import require
from segdask.core.settings import suggest

RUNTIME = ("onnxruntime", "onnx", "safetensors")
_WEIGHTS, _CONFIG, _PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
_TYPES = ("dinov2", "dinov2_with_registers", "vit")
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    sha256: str
    folder: Path
    config: dict[str, Any] = field(compare=False)  # with the preprocessor's

    @property
    def patch_size(self) -> int:
        return self.config["patch_size"]

    def weights(self) -> dict[str, np.ndarray]:
        """Return the arrays by name, less the prefix that a model with a head gives them."""
        arrays = require("safetensors.numpy", "deep").load_file(self.folder / _WEIGHTS)
        prefix = f"{self.config['model_type']}."
        return {
            key.removeprefix(prefix): array.astype(np.float32, copy=False)
            for key, array in arrays.items()
        }


@lru_cache(8)
def find_checkpoint(name: str, revision: str, sha256: str) -> Checkpoint:
    """Return the network's files, fetching them if need be. With `sha256`, other weights are refused."""
    for module in RUNTIME:
        require(module, "deep", load=False)
    if (
        (folder := Path(name).expanduser()).is_dir()
        or name.startswith((".", "~"))
        or folder.is_absolute()
    ):
        name, revision = os.path.abspath(folder), ""
    else:
        folder = _fetch(name, revision)
        revision = folder.name
    try:
        config = (
            _IMAGENET
            | _read_config(folder / _PREPROCESSOR, optional=True)
            | _read_config(folder / _CONFIG)
        )
        _require_known(config, name)
        with open(folder / _WEIGHTS, "rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError as error:
        raise SegdaskError(
            f"The backbone {name} has no {Path(error.filename).name}. It needs {_CONFIG} and {_WEIGHTS}; "
            "weights in other formats are not loaded, since they can run code."
        ) from None
    if sha256 and found != sha256:
        raise SegdaskError(
            f"The backbone {name} has other weights than the model was trained with: their SHA-256 starts "
            f"{found[:12]}, not {sha256[:12]}. Name the right ones with --set description.words.0.model=…"
        )
    return Checkpoint(name, revision, found, Path(os.path.abspath(folder)), config)


def _fetch(name: str, revision: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    hub = require("huggingface_hub", "deep")
    try:
        if isinstance(
            cached := hub.try_to_load_from_cache(name, _WEIGHTS, revision=revision or None), str
        ):
            folder = Path(cached).parent
            # The preprocessor's file must be there, or be known not to exist.
            if all(
                hub.try_to_load_from_cache(name, f, revision=folder.name)
                for f in (_CONFIG, _PREPROCESSOR)
            ):
                return folder
        patterns = [_WEIGHTS, _CONFIG, _PREPROCESSOR]
        return Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except Exception as error:  # the hub's client raises many types
        raise SegdaskError(
            f"The backbone {name} is not a folder, and cannot be had from the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None


def _read_config(path: Path, optional: bool = False) -> dict[str, Any]:
    try:
        return {} if optional and not path.exists() else dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise SegdaskError(f"{path} is not a JSON table.") from None


def _require_known(config: dict[str, Any], name: str) -> None:
    if (kind := str(config.get("model_type"))) not in _TYPES:
        raise SegdaskError(
            f"The backbone {name} is of the type {kind}, which cannot be run. {suggest(kind, _TYPES)}"
        )
    if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") != "gelu":
        raise SegdaskError(
            f"The backbone {name} has an activation other than GELU, and cannot be run."
        )
