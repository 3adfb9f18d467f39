"""Images that are read piece by piece: tiled or striped TIFF files, and Zarr arrays."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import zarr
from zarr.storage import WrapperStore

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.limits import MAX_FILE_BYTES, MAX_RASTER_SIDE
from segdask.core.pixels import as_rgb
from segdask.core.types import Bytes
from segdask.formats import files

_RGB_OR_GREY = (
    1,
    2,
    6,
)  # TIFF's photometric codes; the third is YCbCr, which JPEG tiles decode to RGB


def is_tiff(url: str) -> bool:
    return url.lower().endswith((".tif", ".tiff")) and not files.is_folder(url)


def is_zarr_array(url: str) -> bool:
    try:
        return (
            files.is_folder(url)
            and json.loads(files.read_if_present(f"{url}/zarr.json") or "{}")["node_type"]
            == "array"
        )
    except (ValueError, KeyError, TypeError):
        return False


class Raster:
    """An array of shape (H, W), (H, W, channels) or (channels, H, W), of 8 or 16 bits."""

    def __init__(self, array: Any) -> None:
        planar = array.ndim == 3 and array.shape[2] > 4
        channels = 1 if array.ndim == 2 else array.shape[0 if planar else -1]
        if (
            array.ndim not in (2, 3)
            or channels > 4
            or array.dtype.kind != "u"
            or array.dtype.itemsize > 2
        ):
            raise ImageError(
                f"a huge image is 1 to 4 channels of 8 or 16 bits, not {array.dtype} of {array.shape}"
            )
        self.array, self.planar, self.shape = (
            array,
            planar,
            array.shape[1:] if planar else array.shape[:2],
        )
        if not 0 < min(self.shape) <= max(self.shape) <= MAX_RASTER_SIDE:
            raise ImageError(
                f"its sides, {self.shape}, are not from 1 to {MAX_RASTER_SIDE:,} pixels"
            )
        if np.prod(array.chunks) > MAX_FILE_BYTES // 4:
            raise ImageError("it is stored in one large piece; save it in tiles")

    def read(self, rows: slice, columns: slice) -> Bytes:
        return as_rgb(
            np.moveaxis(self.array[:, rows, columns], 0, 2)
            if self.planar
            else self.array[rows, columns]
        )


@contextmanager
def open_raster(url: str) -> Iterator[Raster]:
    """Whatever goes wrong in the block becomes an error that names the file."""
    try:
        with ExitStack() as stack:
            yield Raster(_open_tiff(url, stack) if is_tiff(url) else _open_zarr(url))
    except ImageError as error:
        raise SegdaskError(f"{url}: {error}.") from None
    except SegdaskError:
        raise
    except Exception as error:  # decoders raise many types
        raise SegdaskError(f"{url} is damaged or cut short: {error}") from None


def _open_zarr(url: str) -> Any:
    if (
        b"pickle"
        in json.dumps(json.loads(files.read(f"{url}/zarr.json")).get("codecs")).lower().encode()
    ):
        raise ImageError("it names a codec that would unpickle its chunks")
    return zarr.open_array(files.zarr_store(url), mode="r", zarr_format=3)


class _Ranged(WrapperStore[Any]):
    """Zarr 3.5 asks for just the rows that it needs of a chunk, and tifffile gives only whole ones."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        whole = await self._store.get(key, prototype)
        return (
            whole
            if whole is None or byte_range is None
            else whole[byte_range.start : byte_range.end]
        )


def _open_tiff(url: str, stack: ExitStack) -> Any:
    import tifffile

    page = stack.enter_context(
        tifffile.TiffFile(stack.enter_context(files.open_binary(url)))
    ).pages.first
    upright = page.tags.valueof("Orientation", 1) == 1
    if (
        not upright
        or page.photometric not in _RGB_OR_GREY
        or (page.photometric == 6 and page.compression != 7)
    ):
        raise ImageError("a huge TIFF must be upright, and RGB or grey")
    return zarr.open_array(_Ranged(stack.enter_context(page.aszarr())), mode="r")
