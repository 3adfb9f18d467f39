"""The stage that labels each tile of a huge image, and how such an image is cut up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from segdask.core.digests import digest
from segdask.core.imaging.pixels import Shape
from segdask.core.imaging.resampling import enlarge
from segdask.core.process.stopwatch import timed
from segdask.core.settings import as_table
from segdask.core.types import Bytes, Mask
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Entry, Parts, Record
from segdask.formats.labels.masks import encode_mask
from segdask.formats.rasters import open_raster
from segdask.pipelines.model import Model, load_once, publish
from segdask.pipelines.plugin_settings import versions
from segdask.recognition.windows import Span, label_tile
from segdask.store.values import pack, unpack, unpack_as
from segdask.store.work import WorkStore

_STRIP_PIXELS = 2**24  # that are read at once before shrinking; chosen by hand


class _TileLayout(NamedTuple):
    rows: Span
    columns: Span
    factor: int
    # The part of the tile's enlarged labels that is its own, from start to stop.
    own_rows: tuple[int, int]
    own_columns: tuple[int, int]


@dataclass(frozen=True)
class Tiling:
    """How an image is cut up. Windows and tiles are measured after shrinking it by `factor`."""

    url: str
    shape: Shape
    factor: int
    window: Shape
    size: int

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The numbers of rows and of columns of tiles."""
        return tuple(-(-length // (self.factor * self.size)) for length in self.shape)

    def read(self, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
        """Read tiles, whose entries have their numbers for rows."""
        for entry in entries:
            layout = self._layout(entry.row or 0)
            with timed("read"):
                pixels = self._shrunk(layout.rows.reach, layout.columns.reach)
            tile = {"pixels": pack(pixels), "layout": pack(layout)}
            yield Record(entry.name, tile, {"image": self.url})

    def _layout(self, number: int) -> _TileLayout:
        row, column = divmod(number, self.counts[1])
        rows, own_rows = self._extent(row, axis=0)
        columns, own_columns = self._extent(column, axis=1)
        return _TileLayout(rows, columns, self.factor, own_rows, own_columns)

    def _extent(self, index: int, axis: int) -> tuple[Span, tuple[int, int]]:
        full_length = self.shape[axis]
        length = -(-full_length // self.factor)
        start = index * self.size
        stop = start + self.size
        # Enlarging its labels needs a margin of one pixel.
        span = Span.of(max(0, start - 1), min(length, stop + 1), length, self.window[axis])
        origin = span.start * self.factor
        return span, (start * self.factor - origin, min(full_length, stop * self.factor) - origin)

    def _shrunk(self, rows: slice, columns: slice) -> Bytes:
        factor = self.factor
        step = max(1, _STRIP_PIXELS // (factor**2 * (columns.stop - columns.start)))
        full_columns = slice(factor * columns.start, factor * columns.stop)
        strips = []
        with open_raster(self.url) as raster:
            for top in range(rows.start, rows.stop, step):
                bottom = min(top + step, rows.stop)
                strip = raster.read(slice(factor * top, factor * bottom), full_columns)
                if factor > 1:
                    strip = np.asarray(Image.fromarray(strip).reduce(factor))
                strips.append(strip)
        return np.vstack(strips)


def tile_stage(model: Model, work: WorkStore, window: int) -> Stage[Mask]:
    plugins = versions(as_table(model.settings))
    key = make_key("tiles", __name__, digest(model.packed), plugins, window)
    return Stage(key, partial(_label, publish(model, work)), _encode)


def _label(model_url: str, record: Record) -> Mask:
    recogniser = load_once(model_url).recogniser
    layout = unpack_as(_TileLayout, record.parts["layout"])
    labels = label_tile(
        unpack(record.parts["pixels"]),
        layout.rows,
        layout.columns,
        lambda window: recogniser.predict(window, window.shape),
    )
    height, width = labels.shape
    with timed("encode"):
        labels = enlarge(labels, (layout.factor * height, layout.factor * width))
    return labels[slice(*layout.own_rows), slice(*layout.own_columns)]


def _encode(mask: Mask) -> Parts:
    with timed("encode"):
        return {"mask": encode_mask(mask)}
