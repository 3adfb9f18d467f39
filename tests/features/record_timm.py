"""Write timm_maps.npz, the maps that timm itself gives: python tests/features/record_timm.py

It needs torch and timm, and imports nothing of ours. The file was made with timm 1.1.0 and
torch 2.13.0. It holds the image, and every third row and column of each map, as unit vectors.
"""

from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

NETWORKS = (
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
)
STRIDES = (4, 8, 16, 32)


def maps_of(name, image):
    network = timm.create_model(name, pretrained=True, features_only=True).eval()
    config = network.pretrained_cfg
    standardised = (image / 255 - config["mean"]) / config["std"]
    with torch.no_grad():
        maps = network(torch.tensor(standardised).permute(2, 0, 1)[None].float())
    return dict(zip(network.feature_info.reduction(), maps, strict=True))


def main():
    blotches = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    image = np.asarray(Image.fromarray(blotches).resize((128, 64), Image.Resampling.BICUBIC))
    recorded = {"image": image}
    for name in NETWORKS:
        maps = maps_of(name, image)
        for stride in STRIDES:
            unit = torch.nn.functional.normalize(maps[stride][0].permute(1, 2, 0), dim=2)
            recorded[f"{name}-{stride}"] = unit[::3, ::3].half().numpy()
    np.savez_compressed(Path(__file__).with_name("timm_maps.npz"), **recorded)


if __name__ == "__main__":
    main()
