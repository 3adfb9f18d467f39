"""A vision transformer, as its papers write it."""

import numpy as np
from scipy.special import erf, softmax

N_HEADS = 2
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def random_weights(rng, kind, width=32, depth=3, patch=14, grid=5):
    """Return a config and weights, named as the Hugging Face hub names them."""
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, width)),
        "embeddings.position_embeddings": rng.normal(size=(1, 1 + grid * grid, width)),
    }
    if "registers" in kind:
        weights["embeddings.register_tokens"] = rng.normal(size=(1, 2, width))

    def add_norm(name):
        weights[f"{name}.weight"] = rng.normal(1, 0.1, width)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, width)

    def add_linear(name, *shape):
        weights[f"{name}.weight"] = rng.normal(0, 0.15, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    add_linear("embeddings.patch_embeddings.projection", width, 3, patch, patch)
    first_norm, second_norm, widen, narrow = layer_names(kind)
    for i in range(depth):
        layer = f"encoder.layer.{i}"
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add_linear(f"{layer}.attention.{name}", width, width)
        add_norm(f"{layer}.{first_norm}")
        add_norm(f"{layer}.{second_norm}")
        add_linear(f"{layer}.{widen}", 2 * width, width)
        add_linear(f"{layer}.{narrow}", width, 2 * width)
        if kind != "vit":
            weights[f"{layer}.layer_scale1.lambda1"] = rng.normal(0, 0.7, width)
            weights[f"{layer}.layer_scale2.lambda1"] = rng.normal(0, 0.7, width)

    config = {
        "model_type": kind,
        "hidden_size": width,
        "num_hidden_layers": depth,
        "patch_size": patch,
        "num_attention_heads": N_HEADS,
    }
    return config, {name: array.astype(np.float32) for name, array in weights.items()}


def layer_names(kind):
    """Return the names of a block's two norms, and of the two layers of its perceptron."""
    if kind == "vit":
        return "layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"
    return "norm1", "norm2", "mlp.fc1", "mlp.fc2"


def forward(config, weights, image):
    """Return the last layer's standardised tokens, for an image of the size it was trained at."""
    tokens = embed(weights, image, config["patch_size"])
    first_norm, second_norm, widen, narrow = layer_names(config["model_type"])
    for i in range(config["num_hidden_layers"]):
        block = {name.removeprefix(f"encoder.layer.{i}."): array for name, array in weights.items()}
        attended = attention(block, layer_norm(block, first_norm, tokens))
        tokens = tokens + attended * block.get("layer_scale1.lambda1", 1)
        hidden = gelu(linear(block, widen, layer_norm(block, second_norm, tokens)))
        tokens = tokens + linear(block, narrow, hidden) * block.get("layer_scale2.lambda1", 1)
    return standardise(tokens)


def embed(weights, image, patch_size):
    """Return the class token, any register tokens, and a token for each patch."""
    pixels = (image / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    kernel = weights["embeddings.patch_embeddings.projection.weight"]
    bias = weights["embeddings.patch_embeddings.projection.bias"]
    tokens = [weights["embeddings.cls_token"][0]]
    for y in range(0, len(image), patch_size):
        for x in range(0, len(image), patch_size):
            patch = pixels[y : y + patch_size, x : x + patch_size]
            tokens.append(np.einsum("ocyx,yxc->o", kernel, patch) + bias)
    tokens = np.vstack(tokens) + weights["embeddings.position_embeddings"][0]
    registers = weights.get("embeddings.register_tokens", [])
    return np.vstack([tokens[:1], *registers, tokens[1:]])


def attention(block, tokens):
    queries = np.hsplit(linear(block, "attention.attention.query", tokens), N_HEADS)
    keys = np.hsplit(linear(block, "attention.attention.key", tokens), N_HEADS)
    values = np.hsplit(linear(block, "attention.attention.value", tokens), N_HEADS)
    heads = []
    for query, key, value in zip(queries, keys, values, strict=True):
        heads.append(softmax(query @ key.T / np.sqrt(query.shape[1]), axis=1) @ value)
    return linear(block, "attention.output.dense", np.hstack(heads))


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def layer_norm(weights, name, x):
    return standardise(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def standardise(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def block_means(image, kernel, stride):
    """Return the unit vectors of a 1 × 1 convolution's means over blocks of stride × stride."""
    standardised = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    mixed = standardised @ kernel[:, :, 0, 0].T
    height, width, depth = mixed.shape
    means = mixed.reshape(height // stride, stride, width // stride, stride, depth).mean((1, 3))
    return means / np.linalg.norm(means, axis=2, keepdims=True)
