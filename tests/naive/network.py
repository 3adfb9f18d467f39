"""A vision transformer, as its papers write it."""

import numpy as np
from scipy.special import erf, softmax


def random_weights(rng, kind, width=32, depth=3, patch=14, grid=5):
    """Return a config and weights, named as the Hugging Face hub names them."""
    config = {
        "model_type": kind,
        "hidden_size": width,
        "num_hidden_layers": depth,
        "patch_size": patch,
    }
    shapes = {"cls_token": (1, 1, width), "position_embeddings": (1, 1 + grid * grid, width)}
    shapes |= {"register_tokens": (1, 2, width)} if "registers" in kind else {}
    weights = {f"embeddings.{name}": rng.normal(size=shape) for name, shape in shapes.items()}

    def add(name, *shape):
        weights[f"{name}.weight"] = rng.normal(
            len(shape) == 1, 0.1 if len(shape) == 1 else 0.15, shape
        )
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    add("embeddings.patch_embeddings.projection", width, 3, patch, patch)
    for layer in (f"encoder.layer.{i}" for i in range(depth)):
        before, after, widen, narrow = names(kind)
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add(f"{layer}.attention.{name}", width, width)
        for name, *shape in (
            (before, width),
            (after, width),
            (widen, 2 * width, width),
            (narrow, width, 2 * width),
        ):
            add(f"{layer}.{name}", *shape)
        for i in () if kind == "vit" else (1, 2):
            weights[f"{layer}.layer_scale{i}.lambda1"] = rng.normal(0, 0.7, width)
    return config | {"num_attention_heads": 2}, {
        name: array.astype(np.float32) for name, array in weights.items()
    }


def names(kind):
    if kind == "vit":
        return "layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"
    return "norm1", "norm2", "mlp.fc1", "mlp.fc2"


def standardise(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)


def forward(config, w, image):
    """Return the last layer's standardised tokens, for an image of the size that the network was trained at."""
    side, pixels = (
        config["patch_size"],
        (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    )
    kernel, bias = (
        w[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias")
    )
    corners = [(y, x) for y in range(0, len(image), side) for x in range(0, len(image), side)]
    tokens = [
        np.einsum("ocyx,yxc->o", kernel, pixels[y : y + side, x : x + side]) + bias
        for y, x in corners
    ]
    x = np.vstack([w["embeddings.cls_token"][0], *tokens]) + w["embeddings.position_embeddings"][0]
    x = np.vstack([x[:1], *w.get("embeddings.register_tokens", []), x[1:]])
    before, after, widen, narrow = names(config["model_type"])
    for i in range(config["num_hidden_layers"]):
        own = {name.removeprefix(f"encoder.layer.{i}."): array for name, array in w.items()}
        h = standardise(x) * own[f"{before}.weight"] + own[f"{before}.bias"]
        heads = (
            np.hsplit(linear(own, f"attention.attention.{n}", h), 2)
            for n in ("query", "key", "value")
        )
        h = np.hstack(
            [
                softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v
                for q, k, v in zip(*heads, strict=True)
            ]
        )
        x = x + linear(own, "attention.output.dense", h) * own.get("layer_scale1.lambda1", 1)
        h = linear(own, widen, standardise(x) * own[f"{after}.weight"] + own[f"{after}.bias"])
        x = x + linear(own, narrow, h * (1 + erf(h / np.sqrt(2))) / 2) * own.get(
            "layer_scale2.lambda1", 1
        )
    return standardise(x)


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
