"""One huge image: its tiles are labelled as a job of their own, and their masks joined into one."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from segdask.core.digests import digest, digest_of
from segdask.core.errors import SegdaskError
from segdask.core.limits import MAX_FILE_BYTES, MAX_PIXELS
from segdask.core.types import Mask
from segdask.dataflow.job import Job
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.labels.masks import decode_mask, encode_mask_in_strips
from segdask.formats.rasters import is_tiff, is_zarr_array, open_raster
from segdask.pipelines.model import Model
from segdask.pipelines.operations import Lister, Operation, Plan
from segdask.pipelines.stages.tile_stage import Tiling, tile_stage
from segdask.recognition.windows import Tiles
from segdask.store.shards import StoredShard, write_shard

_SMALLEST_TILE = 16  # pixels a side, after shrinking; chosen by hand
_SMALLEST_WINDOW = 8


def is_huge(url: str, tiles: Tiles) -> bool:
    """Tell whether a source is one image that is to be labelled in tiles."""
    if not is_tiff(url):
        return is_zarr_array(url)
    if tiles.always:
        return True
    try:
        with open_raster(url) as raster:
            return math.prod(raster.shape) > MAX_PIXELS or files.size(url) > MAX_FILE_BYTES
    except SegdaskError:
        return False


@dataclass(frozen=True)
class PredictInTiles(Operation):
    model: Model
    url: str
    tiles: Tiles
    name = "predict"
    kind = "masks"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    def list_inputs(self, list_images: Lister) -> Dataset:
        name = os.path.splitext(self.url.rpartition("/")[2])[0]
        return Dataset(self.url, partial(_read, "", None)).add([Entry(name, 0, self.url, None)])

    def plan(self, session: Session, before: Plan) -> Plan:
        """The image itself is never read whole, so its record has only its digest."""
        tiling = self._tiling()
        image_digest = files.digest_of_contents(self.url)
        images = replace(before.dataset, reader=partial(_read, image_digest, None))

        def label(summary: Summary) -> Dataset:
            shard = self._label(session, tiling, summary)
            return replace(images, reader=partial(_read, image_digest, shard.url))

        recipe = digest_of(digest(self.model.packed), "in tiles", self.tiles.window)
        planned = before.after(self, recipe, classes=self.classes)
        return replace(planned, dataset=images, parts=("mask",), prepare=label)

    def _tiling(self) -> Tiling:
        with open_raster(self.url) as raster:
            shape = raster.shape
        height, width = self.model.recogniser.frame
        if self.tiles.window:
            height = width = self.tiles.window
        shrinking = math.sqrt(height * width / self.model.settings.extractor.max_pixels)
        factor = max(1, round(shrinking))
        # This keeps the enlarged tile, and a row of them, small.
        size = max(_SMALLEST_TILE, self.tiles.size // max(1, factor // 2))
        window = (max(_SMALLEST_WINDOW, height // factor), max(_SMALLEST_WINDOW, width // factor))
        return Tiling(self.url, shape, factor, window, size)

    def _label(self, session: Session, tiling: Tiling, summary: Summary) -> StoredShard:
        """Put the whole mask in the work store."""
        strips = self._strips(session, tiling, summary)
        mask = encode_mask_in_strips(strips, tiling.shape, len(self.classes))
        return write_shard(f"{session.work.root}/joined", [Record("mask", {"mask": mask}, {})])

    def _strips(self, session: Session, tiling: Tiling, summary: Summary) -> Iterator[Mask]:
        """Yield the mask from top to bottom, a row of tiles at a time."""
        n_rows, n_columns = tiling.counts
        entries = (Entry(f"tile {i}", 0, self.url, None, i) for i in range(n_rows * n_columns))
        tiles = Dataset(self.url, tiling.read).add(entries)
        stage = tile_stage(self.model, session.work, self.tiles.window)
        job = Job("predict-tiles", tiles, (), _mask_file, (stage,), shard_size=1)
        # Each tile is as much work as a whole shard of ordinary images.
        session.workers_for(math.inf if len(tiles) > 1 else 1)
        of_tiles = Summary()
        masks = session.map(job, summary=of_tiles)
        while True:
            row = list(islice(masks, n_columns))
            for failure in of_tiles.failures():
                raise SegdaskError(f"{self.url}: {failure.image}: {failure.cause}.")
            if not row:
                break
            yield np.hstack([decode_mask(done.value, self.url) for done in row])
        summary.seconds.update(of_tiles.seconds)


def _mask_file(result: Record) -> bytes:
    return result.parts["mask"]


def _read(
    image_digest: str, mask_shard: str | None, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    for entry in entries:
        record = Record(entry.name, {}, {})
        if mask_shard:
            (record,) = StoredShard.open(mask_shard).read([0])
        origins = {"image": str(entry.image)}
        yield record._replace(name=entry.name, origins=origins, image_digest=image_digest)
