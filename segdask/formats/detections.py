"""`detections.csv`: a detector's boxes and scores, joined to the images of any source."""

import json
import logging
import posixpath
from collections.abc import Sequence

from segdask.core.errors import LabelError
from segdask.formats.annotations import read_boxes, spelling
from segdask.formats.dataset import Dataset, Entry, to_text
from segdask.formats.images import SUFFIXES

log = logging.getLogger("segdask")


def with_detections(dataset: Dataset, url: str, classes: Sequence[str]) -> Dataset:
    """Return the dataset with a part "detections" in each record: the classes looked for, and that image's boxes."""
    numbers, sought, unknown = {name.casefold(): i for i, name in enumerate(classes)}, set(), set()
    joined = dataset.carrying("detections", ())
    joined.index.executescript("CREATE TABLE boxes (path, stem, line, box, used); CREATE INDEX by_stem ON boxes (stem)")
    for line, image, ((label, *box),) in read_boxes(url, scored=True):
        if not 0 <= box[-1] <= 1:
            raise LabelError(f"{url}: line {line}: the score is {box[-1]:g}, and must be from 0 to 1.")
        if label.casefold() not in numbers:
            unknown.add(label)
            continue
        sought.add(number := numbers[label.casefold()])
        row = spelling(image), spelling(_stem(image)), line, json.dumps([number, *box])
        joined.index.execute("INSERT INTO boxes VALUES (?, ?, ?, ?, 0)", row)
    if unknown and not sought:
        raise LabelError(f"{url}: none of its labels, such as {min(unknown)!r}, is among the model's classes.")
    if unknown:
        log.warning(f"{url}: the model has no class {', '.join(sorted(unknown)[:10])}, so those boxes are not used.")

    def attach(entry: Entry) -> Entry:
        # An image that shares its stem with another has kept its suffix, and is matched by that.
        query = "UPDATE boxes SET used = 1 WHERE stem = ?1 OR stem = ?2 AND path = ?1 RETURNING box"
        rows = joined.index.execute(query, (spelling(entry.name), spelling(_stem(entry.name)))).fetchall()
        return entry._replace(labels=json.dumps([sorted(sought), sorted(json.loads(box) for (box,) in rows)]))

    joined.add(map(attach, dataset))
    for count, total, line, path in joined.index.execute(
        "SELECT count(*), (SELECT count(*) FROM boxes), min(line), path FROM boxes WHERE NOT used GROUP BY used"
    ):
        if count == total:
            raise LabelError(
                f"{url}: none of its rows names an image of {dataset.url}; line {line} has {to_text(path)}."
            )
        log.warning(f"{url}: {count:,} rows name a missing image, first line {line}: {to_text(path)}")
    return joined


def _stem(path: str) -> str:
    stem, suffix = posixpath.splitext(path)
    return stem if suffix[1:].lower() in SUFFIXES else path
