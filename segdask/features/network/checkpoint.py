"""A pretrained network's files, from the Hugging Face hub or a folder.

Only JSON, safetensors and ONNX are ever read, since other formats can run code.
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
from segdask.core.limits import MAX_NETWORK_BYTES
from segdask.core.settings import suggest
from segdask.core.types import Floats
from segdask.features.network.telemetry import no_hub_telemetry

# The hub's names for files and for types of network.
_WEIGHTS = "model.safetensors"
_CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_TRANSFORMERS = ("dinov2", "dinov2_with_registers", "vit")
_CONVOLUTIONAL = ("mobilenetv3_large_100", "mobilenetv3_small_100", "efficientnet_b0")
ONNX = "onnx"  # the suffix, and our name for the architecture, of a graph that a user brings

# ImageNet's statistics serve where a network names none.
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_DEVIATION = [0.229, 0.224, 0.225]

NetworkConfig = dict[str, Any]
"""The JSON of the network's config and of its preprocessor's, merged."""


class HubError(SegdaskError):
    """The hub does not have a network, or cannot be reached."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    sha256: str
    file: Path  # of the weights
    config: NetworkConfig = field(compare=False)

    @property
    def architecture(self) -> str:
        return _architecture(self.config)

    @property
    def is_transformer(self) -> bool:
        return self.architecture in _TRANSFORMERS

    @property
    def patch_size(self) -> int:
        return self.config["patch_size"]

    def weights(self, under: str = "") -> dict[str, Floats]:
        """Read the arrays whose names start with `under`, and no others.

        The names lose the prefix that a network with a head gives them.
        """
        import safetensors

        prefix = f"{self.architecture}."
        weights = {}
        with safetensors.safe_open(self.file, framework="np") as file:
            for key in file.keys():  # noqa: SIM118, as the file is no mapping
                name = key.removeprefix(prefix)
                if name.startswith(under):
                    weights[name] = file.get_tensor(key).astype(np.float32, copy=False)
        return weights


@lru_cache(8)
def find_checkpoint(name: str, revision: str, sha256: str) -> Checkpoint:
    """Return the network's files, fetched if need be. With `sha256`, other weights are refused."""
    path = Path(name).expanduser()
    is_onnx = path.suffix.lower() == f".{ONNX}" and not path.is_dir()
    if is_onnx or path.is_dir() or path.is_absolute() or name.startswith((".", "~")):
        name = os.path.abspath(path)
        revision = ""
    else:
        path = _fetch(name, revision)
        revision = path.name
    weights = path if is_onnx else path / _WEIGHTS
    try:
        config = _describe_graph(path) if is_onnx else _read_config(path)
        _require_runnable(config, name)
        with open(weights, "rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError) as error:
        missing = "does not exist" if is_onnx else f"has no {Path(error.filename).name}"
        raise SegdaskError(
            f"The backbone {name} {missing}. "
            f"It must be an ONNX file, or a folder with {_CONFIG} and {_WEIGHTS}; "
            "weights in other formats are not loaded, since they can run code."
        ) from None
    if sha256 and found != sha256:
        raise SegdaskError(
            f"The backbone {name} has other weights than the model was trained with: "
            f"their SHA-256 starts {found[:12]}, not {sha256[:12]}. "
            "Name the right ones with --set description.words.0.model=…"
        )
    return Checkpoint(name, revision, found, Path(os.path.abspath(weights)), config)


@no_hub_telemetry()
def _fetch(name: str, revision: str) -> Path:
    """Return the network's folder in the hub's cache, asking the hub only if it is not there."""
    import huggingface_hub as hub

    try:
        cached = _find_in_cache(hub, name, revision)
        if cached:
            return cached
        wanted = [_WEIGHTS, _CONFIG, _PREPROCESSOR]
        return Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=wanted))
    except Exception as error:  # the hub's client raises many types
        raise HubError(
            f"The backbone {name} is not a folder, and cannot be had from the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None


def _find_in_cache(hub: ModuleType, name: str, revision: str) -> Path | None:
    weights = hub.try_to_load_from_cache(name, _WEIGHTS, revision=revision or None)
    if not isinstance(weights, str):
        return None
    folder = Path(weights).parent

    def is_settled(file: str) -> bool:
        """Tell whether the file is there, or is known not to exist."""
        return bool(hub.try_to_load_from_cache(name, file, revision=folder.name))

    if not is_settled(_CONFIG):
        return None
    # timm's networks have no config for a preprocessor.
    is_timm = _architecture(_read_json(folder / _CONFIG)) in _CONVOLUTIONAL
    return folder if is_timm or is_settled(_PREPROCESSOR) else None


def _read_config(folder: Path) -> NetworkConfig:
    config = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_DEVIATION}
    if (folder / _PREPROCESSOR).exists():
        config |= _read_json(folder / _PREPROCESSOR)
    return config | _read_json(folder / _CONFIG)


def _describe_graph(path: Path) -> NetworkConfig:
    if path.stat().st_size > MAX_NETWORK_BYTES:
        raise SegdaskError(
            f"The backbone {path} is past the limit of {MAX_NETWORK_BYTES >> 20} MB for a network "
            "that a model file carries."
        )
    return {"architecture": ONNX}


def _read_json(path: Path) -> NetworkConfig:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise SegdaskError(f"{path} is not a JSON table.") from None


def _architecture(config: NetworkConfig) -> str:
    """The transformers library and timm each have their own key for it."""
    return str(config.get("model_type") or config.get("architecture"))


def _require_runnable(config: NetworkConfig, name: str) -> None:
    architecture = _architecture(config)
    known = (*_CONVOLUTIONAL, *_TRANSFORMERS)
    if architecture not in (*known, ONNX):
        raise SegdaskError(
            f"The backbone {name} is of the type {architecture}, which cannot be run. "
            f"{suggest(architecture, known)} Any other can be exported as an ONNX file."
        )
    if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") != "gelu":
        raise SegdaskError(
            f"The backbone {name} has an activation other than GELU, and cannot be run."
        )
