"""Running any ONNX graph that turns an image into maps of features."""

import numpy as np
from PIL import Image

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.imaging.pixels import Shape
from segdask.core.process.jit import kernel
from segdask.core.types import Bytes, Floats
from segdask.features.network.checkpoint import IMAGENET_DEVIATION, IMAGENET_MEAN
from segdask.features.network.sessions import open_session

# A graph's metadata may have these keys.
MULTIPLE = "segdask.multiple"  # the number that its input's sides are multiples of
SUMMARY = "segdask.summary"  # the name of an output that describes the whole image
_USUAL_MULTIPLE = 32  # the stride of most networks' last map

_FLOATS = "tensor(float)"  # as ONNX Runtime names the type
# Each channel's 256 values, standardised by ImageNet's statistics.
_STANDARDISED = ((np.arange(256)[:, None] / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).T.astype(
    np.float32, order="C"
)


class ConvolutionalNetwork:
    """A loaded graph. Its outputs of four dimensions are the maps, and any others are not used."""

    def __init__(self, graph: bytes, name: str) -> None:
        self.name = name
        try:
            self.session = open_session(graph)
        except Exception as error:  # the runtime raises types of its own
            raise SegdaskError(f"The backbone {name} cannot be loaded: {error}") from None
        inputs = self.session.get_inputs()
        declared = inputs[0].shape if len(inputs) == 1 else []
        if len(declared) != 4 or inputs[0].type != _FLOATS:
            found = "; ".join(f"{one.type} of {one.shape}" for one in inputs)
            raise SegdaskError(
                f"The backbone {name} must take one RGB image as floats, of the shape "
                f"(1, 3, height, width) or (1, height, width, 3). It takes: {found}."
            )
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.multiple = int(metadata.get(MULTIPLE, _USUAL_MULTIPLE))
        self.summary_name = metadata.get(SUMMARY)
        self.output_names = [output.name for output in self.session.get_outputs()]
        self.input_name = inputs[0].name
        self.channels_last = declared[3] == 3
        # A side is a number if the graph fixes it, and otherwise a name or None.
        self.declared_shape = declared[1:3] if self.channels_last else declared[2:]

    def __call__(self, pixels: Bytes, shape: Shape) -> tuple[list[Floats], Floats]:
        """Return the maps of an RGB image that is resized to `shape`, and its summary.

        The maps are (rows, columns, d), the finest first. Every vector has the length 1.
        """
        height, width = (
            fixed if isinstance(fixed, int) else wanted
            for fixed, wanted in zip(self.declared_shape, shape, strict=True)
        )
        resized = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
        batch = _standardise(np.asarray(resized), _STANDARDISED)[None]
        if self.channels_last:
            batch = np.ascontiguousarray(batch.transpose(0, 2, 3, 1))
        try:
            outputs = self.session.run(None, {self.input_name: batch})
        except Exception as error:  # the runtime raises types of its own
            raise SegdaskError(
                f"The backbone {self.name} fails on {width}×{height} pixels: {error}"
            ) from None
        maps = [self._unit_vectors(output[0]) for output in outputs if np.ndim(output) == 4]
        if not maps:
            shapes = ", ".join(str(np.shape(output)) for output in outputs)
            raise SegdaskError(
                f"The backbone {self.name} gives no map of features, only the shapes {shapes}. "
                "Export it without its classifier, as timm's features_only does."
            )
        maps.sort(key=lambda features: -features[..., 0].size)
        if self.summary_name in self.output_names:
            summary = outputs[self.output_names.index(self.summary_name)].ravel()
        else:
            summary = maps[-1].mean((0, 1))
        return maps, summary / (np.linalg.norm(summary) + np.float32(1e-9))

    def _unit_vectors(self, output: np.ndarray) -> Floats:
        points = output if self.channels_last else output.transpose(1, 2, 0)
        features = points.astype(np.float32, order="C")
        lengths = np.sqrt(np.einsum("yxd,yxd->yx", features, features))
        if not np.isfinite(lengths).all():
            raise ImageError(f"the backbone {self.name} gave values that are not finite")
        features *= np.reciprocal(lengths + np.float32(1e-9))[..., None]
        return features


@kernel
def _standardise(pixels: Bytes, table: Floats) -> Floats:
    """Return an image's planes, (3, H, W), with each value looked up in its channel's table."""
    height, width, _ = pixels.shape
    planes = np.empty((3, height, width), np.float32)
    for y in range(height):
        for channel in range(3):
            for x in range(width):
                planes[channel, y, x] = table[channel, pixels[y, x, channel]]
    return planes
