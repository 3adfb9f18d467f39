"""One huge image: its tiles are the collection, and their masks are joined into one."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
from PIL import Image

from segdask.core.digests import digest, digest_of
from segdask.core.errors import SegdaskError
from segdask.core.limits import MAX_FILE_BYTES, MAX_PIXELS
from segdask.core.pixels import Shape
from segdask.core.resampling import enlarge
from segdask.core.stopwatch import timed
from segdask.core.types import Bytes, Mask
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.stage import Stage, make_key
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import TRACE, Job
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.labels.masks import decode_mask, encode_mask, encode_mask_in_strips
from segdask.formats.rasters import is_tiff, is_zarr_array, open_raster
from segdask.pipelines.model import Model, load_once, publish
from segdask.pipelines.outputs.opening import open_output
from segdask.pipelines.outputs.run_record import Run
from segdask.recognition.windows import Span, Tiles, label_tile
from segdask.store.values import pack, unpack

_WORK_PER_TILE = 100  # in ordinary images labelled
_STRIP_PIXELS = 2**24


def is_huge(url: str, tiles: Tiles) -> bool:
    """Tell whether a source is one image that is to be labelled in tiles."""
    if not is_tiff(url):
        return is_zarr_array(url)
    try:
        with open_raster(url) as raster:
            return (
                tiles.always
                or math.prod(raster.shape) > MAX_PIXELS
                or files.size(url) > MAX_FILE_BYTES
            )
    except SegdaskError:
        return tiles.always


@dataclass(frozen=True)
class Tiling:
    """How an image is cut up. Windows and tiles are measured after shrinking it by a whole `factor`."""

    url: str
    shape: Shape
    factor: int
    window: Shape
    size: int

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-length // (self.factor * self.size)) for length in self.shape)

    def spans(self, number: int) -> list[Span]:
        """Return a tile's rows and columns, with the margin of a pixel that enlarging its labels needs."""
        spans = []
        for i, full, window in zip(
            divmod(number, self.counts[1]), self.shape, self.window, strict=True
        ):
            length = -(-full // self.factor)
            spans.append(
                Span.of(
                    max(0, i * self.size - 1), min(length, (i + 1) * self.size + 1), length, window
                )
            )
        return spans

    def kept(self, number: int) -> list[tuple[int, int]]:
        """Return the part of a tile's enlarged labels that is its own."""
        bounds = []
        for i, full, span in zip(
            divmod(number, self.counts[1]), self.shape, self.spans(number), strict=True
        ):
            start, stop = i * self.size * self.factor, min(full, (i + 1) * self.size * self.factor)
            bounds.append((start - span.start * self.factor, stop - span.start * self.factor))
        return bounds

    def read(self, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
        for entry in entries:
            number = entry.row or 0
            with timed("read"):
                pixels = self._shrunk(*(span.reach for span in self.spans(number)))
            layout = pack([self.spans(number), self.factor, self.kept(number)])
            yield Record(
                entry.name, {"pixels": pack(pixels), "layout": layout}, {"image": self.url}
            )

    def _shrunk(self, rows: slice, columns: slice) -> Bytes:
        factor = self.factor
        step, wide = (
            max(1, _STRIP_PIXELS // (factor**2 * (columns.stop - columns.start))),
            slice(factor * columns.start, factor * columns.stop),
        )
        with open_raster(self.url) as raster:
            tops = range(rows.start, rows.stop, step)
            strips = (
                raster.read(slice(factor * top, factor * min(top + step, rows.stop)), wide)
                for top in tops
            )
            return np.vstack(
                [
                    strip if factor == 1 else np.asarray(Image.fromarray(strip).reduce(factor))
                    for strip in strips
                ]
            )


@dataclass
class HugeMask:
    """The lazy mask of one huge image."""

    model: Model
    url: str
    tiles: Tiles
    recipe: str  # as a stage has it

    def write(self, out: files.Where, overwrite: bool = False) -> Summary:
        """Add the mask to a folder, or to a store if `out` ends in .zarr."""
        name = os.path.splitext(self.url.rpartition("/")[2])[0]
        tiling = self._tiling()
        classes = self.model.classes
        summary = Summary()
        of_tiles = Summary()
        with (
            open_output(files.absolute(out), "masks", overwrite) as output,
            current_session() as session,
        ):
            run = Run("masks", self.url, digest_of([self.recipe]), classes)
            output.check(run, Dataset(self.url, tiling.read).add([Entry(name, 0, self.url, None)]))
            image = files.digest_of_contents(self.url)
            output.check_images([(name, image)])
            key = make_key("tiles", digest(self.model.packed), self.tiles.window)
            mask = encode_mask_in_strips(
                self._strips(session, tiling, key, of_tiles), tiling.shape, len(classes)
            )
            summary.n_done = 1
            summary.seconds = of_tiles.seconds
            output.begin()
            record = Record(name, {"mask": mask, TRACE: image.encode()}, {"image": self.url})
            output.finish([output.writer([name])([record])], summary)
        return summary

    def _tiling(self) -> Tiling:
        with open_raster(self.url) as raster:
            shape = raster.shape
        height, width = (
            (self.tiles.window,) * 2 if self.tiles.window else self.model.recogniser.frame
        )
        factor = max(1, round(math.sqrt(height * width / self.model.settings.extractor.max_pixels)))
        size = max(
            16, self.tiles.size // max(1, factor // 2)
        )  # keeps the enlarged tile, and a row of them, small
        return Tiling(
            self.url, shape, factor, (max(8, height // factor), max(8, width // factor)), size
        )

    def _strips(
        self, session: Session, tiling: Tiling, key: str, summary: Summary
    ) -> Iterator[Mask]:
        """Yield the mask from top to bottom, a row of tiles at a time."""
        n_tiles = math.prod(tiling.counts)
        tiles = Dataset(self.url, tiling.read).add(
            Entry(f"tile {i}", 0, self.url, None, i) for i in range(n_tiles)
        )
        session.work.create()
        session.prepare(_WORK_PER_TILE * n_tiles, [self.url], [session.work.root])
        stage = Stage(key, partial(_label, publish(self.model, session.work)))
        job = Job("predict-tiles", (), (stage,), finish=_masks)
        masks = chain.from_iterable(session.run(job.over(tiles, 1), job.name, n_tiles, summary))
        while row := list(islice(masks, tiling.counts[1])):
            yield np.hstack([decode_mask(mask, self.url) for mask in row])


def _label(model_url: str, record: Record) -> dict[str, bytes]:
    recogniser, (spans, factor, kept) = (
        load_once(model_url).recogniser,
        unpack(record.parts["layout"]),
    )
    rows, columns = (Span(*span) for span in spans)
    labels = label_tile(
        unpack(record.parts["pixels"]),
        rows,
        columns,
        lambda window: recogniser.predict(window, window.shape),
    )
    with timed("encode"):
        labels = enlarge(labels, (factor * labels.shape[0], factor * labels.shape[1]))
        return {"mask": encode_mask(labels[slice(*kept[0]), slice(*kept[1])])}


def _masks(records: list[Record]) -> list[bytes]:
    for record in records:
        if record.error:
            raise SegdaskError(f"{record.origins['image']}: {record.name}: {record.error}.")
    return [record.parts["mask"] for record in records]
