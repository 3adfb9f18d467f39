"""Images that are read piece by piece: tiled or striped TIFF files, and Zarr arrays."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, Store
from zarr.storage import WrapperStore

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.extras import require
from segdask.core.imaging.pixels import as_rgb
from segdask.core.limits import MAX_FILE_BYTES, MAX_RASTER_SIDE
from segdask.core.types import Bytes
from segdask.formats import files

_MAX_CHANNELS = 4  # red, green, blue and alpha
_MAX_CHUNK_SAMPLES = MAX_FILE_BYTES // 4  # chosen by hand


def is_tiff(url: str) -> bool:
    return url.lower().endswith((".tif", ".tiff")) and not files.is_folder(url)


def is_zarr_array(url: str) -> bool:
    try:
        if not files.is_folder(url):
            return False
        document = json.loads(files.read_if_present(f"{url}/zarr.json") or "{}")
        return document["node_type"] == "array"
    except (ValueError, KeyError, TypeError):
        return False


class Raster:
    """An array of shape (H, W), (H, W, channels) or (channels, H, W), of 8 or 16 bits."""

    def __init__(self, array: zarr.Array) -> None:
        self.array = array
        self.planar = array.ndim == 3 and array.shape[2] > _MAX_CHANNELS
        has_image_axes = array.ndim in (2, 3)
        if self.planar:
            has_image_axes = array.shape[0] <= _MAX_CHANNELS
        if not has_image_axes or array.dtype.kind != "u" or array.dtype.itemsize > 2:
            raise ImageError(
                "a huge image is 1 to 4 channels of 8 or 16 bits, "
                f"not {array.dtype} of {array.shape}"
            )
        height, width = array.shape[1:] if self.planar else array.shape[:2]
        self.shape = (height, width)
        if min(self.shape) < 1 or max(self.shape) > MAX_RASTER_SIDE:
            raise ImageError(
                f"its sides, {self.shape}, are not from 1 to {MAX_RASTER_SIDE:,} pixels"
            )
        if np.prod(array.chunks) > _MAX_CHUNK_SAMPLES:
            raise ImageError("it is stored in one large piece; save it in tiles")

    def read(self, rows: slice, columns: slice) -> Bytes:
        """Return a window as RGB pixels."""
        if self.planar:
            planes = np.asarray(self.array[:, rows, columns])
            return as_rgb(np.moveaxis(planes, 0, 2))
        return as_rgb(self.array[rows, columns])


@contextmanager
def open_raster(url: str) -> Iterator[Raster]:
    """Open a huge image. Whatever goes wrong in the block becomes an error that names the file."""
    try:
        with ExitStack() as stack:
            yield Raster(_open_tiff(url, stack) if is_tiff(url) else _open_zarr(url))
    except ImageError as error:
        raise SegdaskError(f"{url}: {error}.") from None
    except SegdaskError:
        raise
    except Exception as error:  # decoders raise many types
        raise SegdaskError(f"{url} is damaged or cut short: {error}") from None


def _open_zarr(url: str) -> zarr.Array:
    codecs = json.loads(files.read(f"{url}/zarr.json")).get("codecs")
    if "pickle" in json.dumps(codecs).lower():
        raise ImageError("it names a codec that would unpickle its chunks")
    return zarr.open_array(files.zarr_store(url), mode="r", zarr_format=3)


class _WithByteRanges(WrapperStore[Store]):
    """Zarr 3.5 asks for just the rows that it needs of a chunk, but tifffile gives whole chunks."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        whole = await self._store.get(key, prototype)
        if whole is None or byte_range is None:
            return whole
        if not isinstance(byte_range, RangeByteRequest):
            raise NotImplementedError(f"a TIFF's tile cannot be read by {byte_range}")
        return whole[byte_range.start : byte_range.end]


def _open_tiff(url: str, stack: ExitStack) -> zarr.Array:
    from tifffile import COMPRESSION, ORIENTATION, PHOTOMETRIC, TiffFile

    file = stack.enter_context(files.open_binary(url))
    page = stack.enter_context(TiffFile(file)).pages.first
    is_upright = page.tags.valueof("Orientation", ORIENTATION.TOPLEFT) == ORIENTATION.TOPLEFT
    readable_colours = [PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB]
    if page.compression == COMPRESSION.JPEG:
        readable_colours.append(PHOTOMETRIC.YCBCR)  # the decoder turns it into RGB
    if not is_upright or page.photometric not in readable_colours:
        raise ImageError("a huge TIFF must be upright, and RGB or grey")
    # Python's own zlib decodes Deflate.
    if page.compression not in (COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE):
        require("imagecodecs", "tiff", load=False)
    tiles = stack.enter_context(page.aszarr())
    return zarr.open_array(_WithByteRanges(tiles), mode="r")
