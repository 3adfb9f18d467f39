"""img2dataset's output `files`: a numbered folder for each shard, with a JSON and a text file beside each image."""

from collections.abc import Iterator, Sequence

from segdask.core.limits import MAX_TEXT_BYTES
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import without_suffix
from segdask.formats.layouts.folder import list_images, read_files
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.webdataset import TEXT_FIELDS, labels_of_sample
from segdask.formats.tools.format import Format


class Img2Dataset(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        shards = sorted(url for name, url in top.folders.items() if name.isdecimal())
        if not any(map(_holds_samples, [top, *map(Top.of, shards[:1])])):
            return None
        dataset = list_images(top.url, top.url)
        if not labelled:
            return dataset
        return dataset.relisted(
            (entry._replace(labels=without_suffix(str(entry.image))) for entry in dataset), _read
        )


def _holds_samples(top: Top) -> bool:
    heads = (files.read_range(url, 0, 2**16) for url in top.ending(".json")[:1])
    return any(b'"url"' in head and b'"key"' in head for head in heads)


def _read(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """An entry's `labels` is the path of its image, less the suffix."""
    records = read_files([entry._replace(labels=None) for entry in entries], parts)
    for entry, record in zip(entries, records, strict=True):
        if "labels" not in parts or record.error or not entry.labels:
            yield record
            continue
        texts = {field: files.read_if_present(f"{entry.labels}.{field}") for field in TEXT_FIELDS}
        labels = labels_of_sample(
            {field: data for field, data in texts.items() if data and len(data) <= MAX_TEXT_BYTES}
        )
        yield (
            record._replace(parts=record.parts | {"labels": labels.encode()}) if labels else record
        )
