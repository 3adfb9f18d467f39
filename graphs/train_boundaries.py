"""Train the boundary detector of `segdask.segmentation.boundary_network` on BSDS500's training images. It needs PyTorch.

python graphs/train_boundaries.py ../shared/data/bsds/train segdask/segmentation/weights/boundaries.npz [STEPS]

Then train the merging of regions on its output, with train_merging.py.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from segdask.core.colour import to_lab
from segdask.core.resampling import stretch
from segdask.formats.labels.bsds import decode_truths
from segdask.segmentation.boundary_network import DECODER, EMBEDDING, ENCODER, LAB_GAINS

CROP, BATCH, PAIRS = 160, 6, 1500


class Layer(nn.Sequential):
    def __init__(self, n_in, n_out, stride=1):
        super().__init__(
            nn.Conv2d(n_in, n_out, 3, stride, 1, bias=False),
            nn.BatchNorm2d(n_out),
            nn.ReLU(inplace=True),
        )

    def folded(self):
        conv = nn.utils.fuse_conv_bn_eval(self[0], self[1])
        return conv.weight, conv.bias


class Network(nn.Module):
    """The same steps as `boundaries.detect`."""

    def __init__(self):
        super().__init__()
        self.down, self.up, self.narrow, width = (
            nn.ModuleList(),
            nn.ModuleList(),
            nn.ModuleList(),
            12,
        )
        for level, widths in enumerate(ENCODER):
            strides = [2 if level else 1, *[1] * (len(widths) - 1)]
            self.down.append(nn.Sequential(*map(Layer, (width, *widths), widths, strides)))
            width = widths[-1]
        for widths, n_out in zip(ENCODER[-2::-1], DECODER, strict=True):
            self.narrow.append(nn.Conv2d(width, widths[-1], 1))
            self.up.append(Layer(widths[-1], width := n_out))
        self.edges, self.embedding = nn.Conv2d(width, 4, 1), nn.Conv2d(DECODER[-2], EMBEDDING, 1)
        nn.init.constant_(self.edges.bias, -2)

    def forward(self, lab):
        maps = [functional.pixel_unshuffle(lab, 2).contiguous(memory_format=torch.channels_last)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        decoded = [maps.pop()]
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            decoded.append(
                layer(maps.pop() + functional.interpolate(narrow(decoded[-1]), scale_factor=2))
            )
        return functional.pixel_shuffle(self.edges(decoded[-1]), 2)[:, 0], self.embedding(
            decoded[-2]
        )

    def arrays(self):
        layers = {
            f"down{i}.{j}": layer.folded()
            for i, stage in enumerate(self.down)
            for j, layer in enumerate(stage)
        }
        layers |= {f"up{i}": layer.folded() for i, layer in enumerate(self.up)}
        plain = {f"narrow{i}": conv for i, conv in enumerate(self.narrow)} | {
            "edges": self.edges,
            "embedding": self.embedding,
        }
        layers |= {name: (conv.weight, conv.bias) for name, conv in plain.items()}
        # One matrix a layer: the taps in reading order, each with all its channels, then the bias.
        return {
            name: torch.column_stack([w.permute(0, 2, 3, 1).flatten(1), b]).detach().half().numpy()
            for name, (w, b) in layers.items()
        }


def load(folder):
    """Return each image at three scales, with people's regions and the share of them who see an edge at each pixel."""
    examples = []
    for path in sorted(folder.glob("images/*.jpg")):
        truths = decode_truths((folder / f"groundTruth/{path.stem}.mat").read_bytes(), path.stem)
        image = Image.open(path).convert("RGB")
        for scale in (0.7, 1, 1, 1.25):
            pixels = np.asarray(
                image.resize([round(scale * side) for side in image.size], Image.Resampling.BICUBIC)
            )
            regions = np.stack([stretch(truth, pixels.shape[:2]) for truth in truths]).astype(
                np.uint8
            )
            edges = np.zeros(regions.shape, bool)
            for a, b in ((np.s_[:, 1:], np.s_[:, :-1]), (np.s_[:, :, 1:], np.s_[:, :, :-1])):
                edges[a] |= regions[a] != regions[b]
                edges[b] |= regions[a] != regions[b]
            examples.append((pixels, regions, edges.mean(0, dtype=np.float32)))
    return examples


def draw(examples, rng):
    """Return a random crop, its edges, pairs of points on the embedding's grid, and how often people part them."""
    pixels, regions, edges = examples[rng.integers(len(examples))]
    top, left = (np.clip(rng.integers(-20, n - CROP + 20), 0, n - CROP) for n in edges.shape)
    crop = np.s_[..., top : top + CROP, left : left + CROP]
    lab, regions, edges = to_lab(pixels[crop[1:]]) * LAB_GAINS, regions[crop], edges[crop]
    if rng.random() < 0.5:
        lab, regions, edges = lab[..., ::-1], regions[..., ::-1], edges[..., ::-1]
    if rng.random() < 0.3:
        lab, regions, edges = (array.swapaxes(-1, -2) for array in (lab, regions, edges))
    turn, saturation = rng.normal(0, 0.5), rng.uniform(0.6, 1.3) * (rng.random() > 0.05)
    rotation = saturation * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    lab = np.concatenate(
        [lab[:1] * rng.uniform(0.7, 1.25), np.tensordot(rotation, lab[1:], 1)]
    ).astype(np.float32)
    first = rng.integers(CROP // 4, size=(2, PAIRS))
    second = (
        (first + np.rint(rng.normal(0, rng.uniform(2, 14, PAIRS), (2, PAIRS))))
        .astype(int)
        .clip(0, CROP // 4 - 1)
    )
    parted = (regions[:, *(4 * first + 2)] != regions[:, *(4 * second + 2)]).mean(
        0, dtype=np.float32
    )
    return lab, edges, np.stack([CROP // 4 * y + x for y, x in (first, second)]), parted


def orthogonalised(gradient):
    """Newton–Schulz steps towards the nearest orthogonal matrix, as in the Muon optimiser: it needs far fewer steps."""
    matrix = gradient.flatten(1) / (gradient.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix.reshape(gradient.shape)


def main(folder, out, n_steps=5000):
    torch.manual_seed(0)
    examples, rng, network = (
        load(Path(folder)),
        np.random.default_rng(0),
        Network().to(memory_format=torch.channels_last),
    )
    filters = [p for p in network.parameters() if p.shape[2:] == (3, 3)]
    velocities = [torch.zeros_like(p) for p in filters]
    adam, mean_loss = (
        torch.optim.Adam([p for p in network.parameters() if p.shape[2:] != (3, 3)]),
        np.zeros(2),
    )
    for step in range(n_steps := int(n_steps)):
        lab, edges, pairs, parted = (
            torch.from_numpy(np.stack(kind))
            for kind in zip(*(draw(examples, rng) for _ in range(BATCH)), strict=True)
        )
        logits, embedding = network(lab)
        a, b = (
            embedding.flatten(2).gather(2, pairs[:, i, None].expand(-1, EMBEDDING, -1))
            for i in (0, 1)
        )
        losses = (
            functional.binary_cross_entropy_with_logits(
                logits, edges, pos_weight=torch.tensor(3.0)
            ),
            functional.binary_cross_entropy_with_logits(
                2 * ((a - b).square().sum(1) + 1e-4).sqrt() - 4, parted
            ),
        )
        network.zero_grad()
        (losses[0] + 0.4 * losses[1]).backward()
        rate = min((step + 1) / 50, 1 - step / n_steps)
        adam.param_groups[0]["lr"] = 5e-3 * rate
        adam.step()
        with torch.no_grad():
            for weights, velocity in zip(filters, velocities, strict=True):
                velocity.lerp_(weights.grad, 0.1)
                weights.mul_(1 - 1e-3 * rate).sub_(
                    0.015 * rate * orthogonalised(weights.grad.lerp(velocity, 0.9))
                )
        mean_loss += [loss.item() / 250 for loss in losses]
        if (step + 1) % 250 == 0:
            print(
                f"step {step + 1}: edges {mean_loss[0]:.4f}, pairs {mean_loss[1]:.4f}", flush=True
            )
            np.savez(out, **network.eval().arrays())
            network.train()
            mean_loss[:] = 0


if __name__ == "__main__":
    main(*sys.argv[1:])
