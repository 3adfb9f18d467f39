"""A CSV or Parquet table with a column `url`, and perhaps `tags` and `caption`."""

from collections.abc import Iterable, Iterator, Mapping

from segdask.core.digests import digest
from segdask.core.errors import SegdaskError
from segdask.core.extras import require
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Reader
from segdask.formats.labels.annotations import encode_labels
from segdask.formats.text import read_table
from segdask.formats.tools.parquet import holds_images, opened

_COLUMNS = ("url", "tags", "caption")
_BATCH_ROWS = 4096  # of a Parquet file, read at a time; chosen by hand


def is_url_list(url: str) -> bool:
    if url.lower().endswith(".parquet"):
        return not files.is_folder(url) and not holds_images(url)
    return url.lower().endswith((".csv", ".tsv"))


def list_urls(url: str, reader: Reader) -> Dataset:
    """List each distinct URL, with the tags of all its rows.

    An image is named by its URL's digest, so a list may be reordered or grow.
    """
    require("aiohttp", "remote", load=False)  # before a long list is read and a store is made
    dataset = Dataset(url, reader)
    dataset.index.execute("CREATE TABLE listed (row, address, tags, caption)")
    dataset.index.executemany("INSERT INTO listed VALUES (?, ?, ?, ?)", _rows(url))
    distinct = dataset.index.execute(
        "SELECT min(row), address, group_concat(tags, '|'), caption FROM listed "
        "GROUP BY address ORDER BY 1"
    )
    return dataset.add(_entry(*cells) for cells in distinct)


def listed_rows(dataset: Dataset) -> Iterator[tuple[int, str]]:
    """Yield every row's number and URL, repeated ones too."""
    return dataset.index.execute("SELECT row, address FROM listed ORDER BY row")


def name_of(address: str) -> str:
    return digest(address.encode())


def _entry(row: int, address: str, tags: str, caption: str) -> Entry:
    labels = encode_labels({"tags": tags, "caption": caption, "url": address})
    return Entry(name_of(address), size=0, image=address, mask=None, row=row, labels=labels)


def _rows(url: str) -> Iterator[tuple[int, str, str, str]]:
    """Yield each row's number, URL, tags joined by bars, and caption."""
    rows: Iterable[tuple[int, Mapping[str, object]]]
    if url.lower().endswith(".parquet"):
        rows = enumerate(_read_parquet(url), 1)
    else:
        rows = read_table(url, ["url"])
    for number, row in rows:
        address = str(row["url"] or "").strip()
        tags = row.get("tags") or ""
        if isinstance(tags, list):
            tags = "|".join(map(str, tags))
        yield number, address, str(tags), str(row.get("caption") or "")


def _read_parquet(url: str) -> Iterator[dict[str, object]]:
    with opened(url) as table:
        names = table.schema_arrow.names
        columns = [name for name in names if name.lower() in _COLUMNS]
        if "url" not in map(str.lower, columns):
            raise SegdaskError(f"{url}: it has no column url or image, only {', '.join(names)}.")
        for batch in table.iter_batches(_BATCH_ROWS, columns=columns):
            for row in batch.to_pylist():
                yield {name.lower(): cell for name, cell in row.items()}
