"""Gathers what the page shows. It reads a fixed number of images, however many there are."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jinja2
import numpy as np

from segdask.core.errors import ImageError, SegdaskError
from segdask.dataflow.sources import list_source, require_source
from segdask.evaluation import Scores
from segdask.formats import files
from segdask.formats.dataset import Dataset, sample
from segdask.formats.images import decode
from segdask.formats.masks import PALETTE, count_values, decode_mask, decode_regions
from segdask.pipelines.notes import Evaluation, Notes
from segdask.pipelines.output import list_output
from segdask.report.overlays import THUMBNAIL_PIXELS, data_url, overlay

_N_EXAMPLES = 24


def write_report(out: files.Where) -> str:
    """Write `report.html` beside the results in `out`, and return its path."""
    require_source(url := files.absolute(out))
    notes = Notes.read(url)
    run = next(reversed(notes.runs.values()), None)
    evaluation = notes.evaluation
    if evaluation or run is None:
        run = notes.runs.get("masks")
    kind = run.kind if run else "masks"
    if kind == "values":
        raise SegdaskError(f"{url} holds the results of `map`, and a report shows masks or regions.")
    results = list_output(url, kind)
    classes = evaluation.classes if evaluation else results.classes or ()
    gallery = _Gallery(results, kind, classes, _source(run.source) if run else None, evaluation)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    page = environment.get_template("page.html").render(
        title=url.rpartition("/")[2],
        run=run,
        n_results=len(results),
        classes=classes,
        colours=[f"#{colour.tobytes().hex()}" for colour in PALETTE],
        evaluation=evaluation,
        scores=evaluation and Scores(classes, np.array(evaluation.matrix)),
        worst=[
            gallery.card(name) | {"accuracy": accuracy} for accuracy, name in (evaluation.worst if evaluation else ())
        ],
        examples=[gallery.card(entry.name) for entry in sample([results], _N_EXAMPLES)[0]],
    )
    notes.write("report.html", page.encode(errors="backslashreplace"))
    return f"{url}/report.html"


def _source(url: str) -> Dataset | None:
    try:
        return list_source(url)
    except SegdaskError as error:
        logging.getLogger("segdask").warning(f"The report goes without these images: {error}")
        return None


class _Gallery:
    def __init__(
        self,
        results: Dataset,
        kind: str,
        classes: tuple[str, ...],
        images: Dataset | None,
        evaluation: Evaluation | None,
    ) -> None:
        self.results, self.kind, self.classes, self.evaluation = results, kind, classes, evaluation
        self.truth = _source(evaluation.truth) if evaluation else None
        self.images = self.truth if images is None else images

    def card(self, name: str) -> dict[str, Any]:
        """Return an image's pictures, by caption, and the classes found in it."""
        image = _read(self.images, name, "image", lambda data: decode(data, THUMBNAIL_PIXELS)[0])
        pictures = {} if image is None else {"image": image}
        found: list[int] = []
        if self.kind == "regions":
            # A folder lists its files as masks, whatever they hold.
            if (regions := _read(self.results, name, "regions mask", decode_regions)) is not None:
                pictures["regions"] = overlay(image, regions, coloured=False)
        elif (labels := self._labels(self.results, name, "predicted_classes")) is not None:
            pictures["predicted"] = overlay(image, labels)
            areas = count_values(labels)[: len(self.classes)]
            found = [int(label) for label in np.argsort(-areas)[:6] if areas[label]]
        if (truth := self._labels(self.truth, name, "true_classes")) is not None:
            pictures["truth"] = overlay(image, truth)
        return {"name": name, "pictures": {caption: data_url(p) for caption, p in pictures.items()}, "found": found}

    def _labels(self, dataset: Dataset | None, name: str, legend: str) -> Any:
        mask = _read(dataset, name, "mask", lambda data: decode_mask(data, name))
        return (
            mask
            if mask is None or not self.evaluation
            else np.array(getattr(self.evaluation, legend)).astype(np.uint8)[mask]
        )


def _read(dataset: Dataset | None, name: str, parts: str, decoder: Callable[[bytes], Any]) -> Any:
    """Return one part of one image, decoded, or nothing if it has gone."""
    for record in () if dataset is None else dataset.select([name]).read(*parts.split()):
        for data in record.parts.values():
            with suppress(ImageError):
                return decoder(data)
    return None
