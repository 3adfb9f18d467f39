"""A CSV or Parquet table with a column `url`, and perhaps `tags` and `caption`."""

from collections.abc import Iterator
from typing import Any

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader
from segdask.formats.labels.annotations import encode_labels
from segdask.formats.text import read_table
from segdask.formats.tools.parquet import holds_images, opened


def is_url_list(url: str) -> bool:
    return url.lower().endswith((".csv", ".tsv")) or (
        url.lower().endswith(".parquet") and not files.is_folder(url) and not holds_images(url)
    )


def list_urls(url: str, reader: Reader) -> Dataset:
    """List each distinct URL, named by its digest, so that a list may be reordered or grow. Its tags are pooled."""
    dataset = Dataset(url, reader)
    dataset.index.execute("CREATE TABLE listed (row, address, tags, caption)")
    dataset.index.executemany("INSERT INTO listed VALUES (?, ?, ?, ?)", _rows(url))
    distinct = "SELECT min(row), address, group_concat(tags, '|'), caption FROM listed GROUP BY address ORDER BY 1"
    return dataset.add(
        Entry(
            name_of(address),
            0,
            address,
            None,
            row,
            encode_labels({"tags": tags, "caption": caption, "url": address}),
        )
        for row, address, tags, caption in dataset.index.execute(distinct)
    )


def listed_rows(dataset: Dataset) -> Iterator[tuple[int, str]]:
    """Yield every row's number and URL, repeated ones too."""
    return dataset.index.execute("SELECT row, address FROM listed ORDER BY row")


def name_of(address: str) -> str:
    return digest(address.encode())


def _rows(url: str) -> Iterator[tuple[int, str, str, str]]:
    for number, row in (
        _parquet(url) if url.lower().endswith(".parquet") else read_table(url, ["url"])
    ):
        tags = (
            "|".join(map(str, row["tags"]))
            if isinstance(row.get("tags"), list)
            else row.get("tags")
        )
        yield number, str(row["url"] or "").strip(), str(tags or ""), str(row.get("caption") or "")


def _parquet(url: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with opened(url) as table:
        columns = [
            name for name in table.schema_arrow.names if name.lower() in ("url", "tags", "caption")
        ]
        if "url" not in map(str.lower, columns):
            raise SegdaskError(
                f"{url}: it has no column url or image, only {', '.join(table.schema_arrow.names)}."
            )
        rows = (
            row for batch in table.iter_batches(4096, columns=columns) for row in batch.to_pylist()
        )
        yield from enumerate(
            ({name.lower(): cell for name, cell in row.items()} for row in rows), 1
        )
