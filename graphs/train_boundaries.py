"""Train the boundary network of the learned segmenters on BSDS500. It needs PyTorch.

    python graphs/train_boundaries.py BSDS/train segdask/segmentation/weights/boundaries.npz [STEPS]

Then train the merging of regions on its output, with train_merging.py. Every number here was chosen
by hand, unless a comment gives its source.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from segdask.core.imaging.colour import to_lab
from segdask.core.imaging.resampling import stretch
from segdask.formats.labels.bsds import decode_truths
from segdask.segmentation.learned.boundary_network import DECODER, EMBEDDING, ENCODER, LAB_GAINS

SCALES = (0.7, 1, 1, 1.25)  # the true size is drawn twice as often as each other
CROP = 160
GRID = CROP // 4  # points along a side of the embedding
BATCH_SIZE = 6
N_PAIRS = 1500
EDGE_WEIGHT = 3.0
PAIR_LOSS_WEIGHT = 0.4
WARM_UP_STEPS = 50
ADAM_RATE = 5e-3
MUON_RATE = 0.015
WEIGHT_DECAY = 1e-3
STEPS_PER_REPORT = 250


class Example(NamedTuple):
    pixels: np.ndarray  # (H, W, 3)
    regions: np.ndarray  # (people, H, W)
    edges: np.ndarray  # (H, W) the share of people who see a boundary


class Layer(nn.Sequential):
    def __init__(self, n_in, n_out, stride=1):
        super().__init__(
            nn.Conv2d(n_in, n_out, 3, stride, 1, bias=False),
            nn.BatchNorm2d(n_out),
            nn.ReLU(inplace=True),
        )

    def folded(self):
        """Return the convolution with the batch normalisation folded into it."""
        return nn.utils.fuse_conv_bn_eval(self[0], self[1])


class Network(nn.Module):
    """The same steps as `boundary_network.detect`."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        self.narrow = nn.ModuleList()
        width = 12  # L*a*b* of 2×2 pixels
        for level, widths in enumerate(ENCODER):
            layers = []
            for n_out in widths:
                stride = 2 if level > 0 and not layers else 1
                layers.append(Layer(width, n_out, stride))
                width = n_out
            self.down.append(nn.Sequential(*layers))
        for widths, n_out in zip(reversed(ENCODER[:-1]), DECODER, strict=True):
            self.narrow.append(nn.Conv2d(width, widths[-1], 1))
            self.up.append(Layer(widths[-1], n_out))
            width = n_out
        self.edges = nn.Conv2d(width, 4, 1)
        self.embedding = nn.Conv2d(DECODER[-2], EMBEDDING, 1)
        nn.init.constant_(self.edges.bias, -2)

    def forward(self, lab):
        maps = [functional.pixel_unshuffle(lab, 2).contiguous(memory_format=torch.channels_last)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        decoded = [maps.pop()]
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            upsampled = functional.interpolate(narrow(decoded[-1]), scale_factor=2)
            decoded.append(layer(maps.pop() + upsampled))
        logits = functional.pixel_shuffle(self.edges(decoded[-1]), 2)[:, 0]
        return logits, self.embedding(decoded[-2])

    def arrays(self):
        """Return the weights as `boundary_network.load_weights` reads them."""
        convolutions = {}
        for level, stage in enumerate(self.down):
            for position, layer in enumerate(stage):
                convolutions[f"down{level}.{position}"] = layer.folded()
        for level, layer in enumerate(self.up):
            convolutions[f"up{level}"] = layer.folded()
        for level, convolution in enumerate(self.narrow):
            convolutions[f"narrow{level}"] = convolution
        convolutions["edges"] = self.edges
        convolutions["embedding"] = self.embedding
        return {name: as_matrix(convolution) for name, convolution in convolutions.items()}


def as_matrix(convolution):
    """Return the taps in reading order, each with all its channels, and then the bias."""
    taps = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    return torch.column_stack([taps, convolution.bias]).detach().half().numpy()


def load(folder):
    """Return each image at several scales."""
    examples = []
    for path in sorted(folder.glob("images/*.jpg")):
        truths = decode_truths((folder / f"groundTruth/{path.stem}.mat").read_bytes(), path.stem)
        image = Image.open(path).convert("RGB")
        for scale in SCALES:
            size = [round(scale * side) for side in image.size]
            pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC))
            regions = np.array([stretch(truth, pixels.shape[:2]) for truth in truths], np.uint8)
            examples.append(Example(pixels, regions, edge_shares(regions)))
    return examples


def edge_shares(regions):
    """Return the share of people for whom each pixel has a neighbour in another region."""
    edges = np.zeros(regions.shape, bool)
    down = regions[:, 1:] != regions[:, :-1]
    edges[:, 1:] |= down
    edges[:, :-1] |= down
    across = regions[:, :, 1:] != regions[:, :, :-1]
    edges[:, :, 1:] |= across
    edges[:, :, :-1] |= across
    return edges.mean(0, dtype=np.float32)


def random_crop(example, rng):
    """Return L*a*b*, regions and edges of a crop, perhaps mirrored or transposed."""
    # Corners are drawn a little past the image and then clipped, so its rim is seen often enough.
    height, width = example.edges.shape
    top = np.clip(rng.integers(-20, height - CROP + 20), 0, height - CROP)
    left = np.clip(rng.integers(-20, width - CROP + 20), 0, width - CROP)
    rows = slice(top, top + CROP)
    columns = slice(left, left + CROP)
    lab = to_lab(example.pixels[rows, columns]) * LAB_GAINS
    arrays = [lab, example.regions[:, rows, columns], example.edges[rows, columns]]
    if rng.random() < 0.5:
        arrays = [array[..., ::-1] for array in arrays]
    if rng.random() < 0.3:
        arrays = [array.swapaxes(-1, -2) for array in arrays]
    return arrays


def jitter_colours(lab, rng):
    hue = rng.normal(0, 0.5)
    saturation = rng.uniform(0.6, 1.3)
    if rng.random() <= 0.05:
        saturation = 0
    brightness = rng.uniform(0.7, 1.25)
    rotation = saturation * np.array([[np.cos(hue), -np.sin(hue)], [np.sin(hue), np.cos(hue)]])
    chroma = np.tensordot(rotation, lab[1:], 1)
    return np.concatenate([lab[:1] * brightness, chroma]).astype(np.float32)


def random_pairs(regions, rng):
    """Return pairs of flat indices into the embedding, and the share of people who part each."""
    first = rng.integers(GRID, size=(2, N_PAIRS))
    offsets = np.rint(rng.normal(0, rng.uniform(2, 14, N_PAIRS), (2, N_PAIRS)))
    second = (first + offsets).astype(int).clip(0, GRID - 1)
    on_grid = regions[:, 2::4, 2::4]
    parted = on_grid[:, first[0], first[1]] != on_grid[:, second[0], second[1]]
    pairs = np.stack([GRID * y + x for y, x in (first, second)])
    return pairs, parted.mean(0, dtype=np.float32)


def random_batch(examples, rng):
    """Return tensors of L*a*b*, edges, pairs of points, and how often people part those."""
    samples = []
    for _ in range(BATCH_SIZE):
        lab, regions, edges = random_crop(examples[rng.integers(len(examples))], rng)
        lab = jitter_colours(lab, rng)
        pairs, parted = random_pairs(regions, rng)
        samples.append((lab, edges, pairs, parted))
    return [torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples, strict=True)]


def losses(network, lab, edges, pairs, parted):
    """Return the loss of the boundary map, and that of the embedding."""
    logits, embedding = network(lab)
    cross_entropy = functional.binary_cross_entropy_with_logits
    edge_loss = cross_entropy(logits, edges, pos_weight=torch.tensor(EDGE_WEIGHT))

    points = embedding.flatten(2)
    first = points.gather(2, pairs[:, 0, None].expand(-1, EMBEDDING, -1))
    second = points.gather(2, pairs[:, 1, None].expand(-1, EMBEDDING, -1))
    distances = ((first - second).square().sum(1) + 1e-4).sqrt()
    return edge_loss, cross_entropy(2 * distances - 4, parted)


def orthogonalised(gradient):
    """Take Newton–Schulz steps towards the nearest orthogonal matrix, with Muon's coefficients."""
    matrix = gradient.flatten(1) / (gradient.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix.reshape(gradient.shape)


def muon_step(filters, velocities, schedule):
    """Update the 3×3 filters by the Muon optimiser, which needs far fewer steps than Adam."""
    with torch.no_grad():
        for weights, velocity in zip(filters, velocities, strict=True):
            velocity.lerp_(weights.grad, 0.1)
            direction = orthogonalised(weights.grad.lerp(velocity, 0.9))
            weights.mul_(1 - WEIGHT_DECAY * schedule)
            weights.sub_(MUON_RATE * schedule * direction)


def main(folder, out, n_steps=5000):
    n_steps = int(n_steps)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    examples = load(Path(folder))
    network = Network().to(memory_format=torch.channels_last)
    filters = [p for p in network.parameters() if p.shape[2:] == (3, 3)]
    velocities = [torch.zeros_like(p) for p in filters]
    adam = torch.optim.Adam([p for p in network.parameters() if p.shape[2:] != (3, 3)])

    recent_losses = []
    for step in range(n_steps):
        edge_loss, pair_loss = losses(network, *random_batch(examples, rng))
        network.zero_grad()
        (edge_loss + PAIR_LOSS_WEIGHT * pair_loss).backward()
        schedule = min((step + 1) / WARM_UP_STEPS, 1 - step / n_steps)
        adam.param_groups[0]["lr"] = ADAM_RATE * schedule
        adam.step()
        muon_step(filters, velocities, schedule)

        recent_losses.append((edge_loss.item(), pair_loss.item()))
        if len(recent_losses) == STEPS_PER_REPORT:
            of_edges, of_pairs = np.mean(recent_losses, 0)
            print(f"step {step + 1}: edges {of_edges:.4f}, pairs {of_pairs:.4f}", flush=True)
            np.savez(out, **network.eval().arrays())
            network.train()
            recent_losses.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
