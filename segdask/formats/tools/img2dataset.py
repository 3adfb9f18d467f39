"""img2dataset's output format `files`. It is only read.

It has a numbered folder for each shard, with a JSON file and a text file beside each image.
"""

from collections.abc import Iterator, Sequence

from segdask.core.limits import MAX_TEXT_BYTES
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import without_suffix
from segdask.formats.layouts.folder import list_images, read_files
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.webdataset import TEXT_FIELDS, labels_of_sample
from segdask.formats.tools.format import Format
from segdask.formats.tools.sniffing import TEXT_HEAD_BYTES


class Img2DatasetReader(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        if not (_is_shard(top) or _holds_shards(top)):
            return None
        dataset = list_images(top.url, top.url)
        if not labelled:
            return dataset
        entries = (entry._replace(labels=without_suffix(str(entry.image))) for entry in dataset)
        return dataset.relisted(entries, _read)


def _holds_shards(top: Top) -> bool:
    numbered = [url for name, url in top.folders.items() if name.isdecimal()]
    return bool(numbered) and _is_shard(Top.of(min(numbered)))


def _is_shard(top: Top) -> bool:
    urls = top.ending(".json")
    if not urls:
        return False
    head = files.read_range(urls[0], 0, TEXT_HEAD_BYTES)
    return b'"url"' in head and b'"key"' in head


def _read(entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read entries whose `labels` is the path of their image, less the suffix."""
    records = read_files([entry._replace(labels=None) for entry in entries], parts)
    for entry, record in zip(entries, records, strict=True):
        labels = None
        if "labels" in parts and entry.labels and not record.error:
            labels = _read_labels(entry.labels)
        if labels:
            yield record._replace(parts=record.parts | {"labels": labels.encode()})
        else:
            yield record


def _read_labels(stem: str) -> str | None:
    texts = {}
    for field in TEXT_FIELDS:
        data = files.read_if_present(f"{stem}.{field}")
        if data and len(data) <= MAX_TEXT_BYTES:
            texts[field] = data
    return labels_of_sample(texts)
