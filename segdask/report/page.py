"""Gathers what the page shows. It reads a fixed number of images, however many there are."""

import base64
import hashlib
from collections import Counter
from itertools import islice

import jinja2
import numpy as np

from segdask.core.drawing import colour_of
from segdask.core.errors import SegdaskError
from segdask.dataflow.sources import require_source
from segdask.evaluation.confusion import NO_CLASS, Scores
from segdask.formats import files
from segdask.formats.dataset import sample
from segdask.formats.text import read_table
from segdask.pipelines.evaluation.evaluate import MEASURES
from segdask.pipelines.outputs.results import list_output
from segdask.pipelines.outputs.run_record import Evaluation, RunRecord
from segdask.report.cards import Cards

_N_EXAMPLES, _N_UNSURE = 24, 12
_MOST_IN_MATRIX = 60  # classes


def write_report(out: files.Where, compare: files.Where | None = None) -> str:
    """Write `report.html` beside the results in `out`, and return its path. `compare` is another run's output."""
    require_source(url := files.absolute(out))
    notes = RunRecord.read(url)
    run, evaluation = next(reversed(notes.runs.values()), None), notes.scored
    if evaluation or run is None:
        run = notes.runs.get("masks")
    if run and run.kind == "values":
        raise SegdaskError(
            f"{url} holds the results of `map`, and a report shows masks or regions."
        )
    results, other_url = (
        list_output(url, run.kind if run else "masks"),
        compare and files.absolute(compare),
    )
    if other_url:
        require_source(other_url)
    cards = Cards(results, run, evaluation, list_output(other_url, "masks") if other_url else None)
    names = [name for _, name in evaluation.worst] if evaluation else []
    if run and "confidence" in run.tables and files.exists(f"{url}/confidence.csv"):
        names += [
            row["image"]
            for _, row in islice(read_table(f"{url}/confidence.csv", ["image"]), _N_UNSURE)
        ]
    names += [entry.name for entry in sample([results], _N_EXAMPLES)[0]]
    environment = jinja2.Environment(
        loader=(loader := jinja2.PackageLoader(__package__, ".")), autoescape=True, trim_blocks=True
    )
    script = loader.get_source(environment, "page.js")[0]
    page = environment.get_template("page.html").render(
        title=url.rpartition("/")[2],
        run=run,
        n_results=len(results),
        classes=cards.classes,
        colour_of=colour_of,
        in_matrix=_largest_classes(_scores(evaluation)),
        no_class=NO_CLASS,
        evaluation=evaluation,
        scores=_scores(evaluation),
        measures=[
            (*MEASURES[key], value)
            for key, value in (evaluation.measures if evaluation else {}).items()
            if value is not None
        ],
        other=other_url and other_url.rpartition("/")[2],
        other_scores=_scores(RunRecord.read(other_url).scored) if other_url else None,
        cards=[cards(name) for name in dict.fromkeys(names)],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    notes.write("report.html", page.encode(errors="backslashreplace"))
    return f"{url}/report.html"


def _scores(evaluation: Evaluation | None) -> Scores | None:
    if evaluation is None:
        return None
    counts = Counter({(true, given): count for true, given, count in evaluation.counts})
    return Scores(evaluation.true_legend.classes, counts)


def _largest_classes(scores: Scores | None) -> list[int]:
    """Return the classes that the confusion matrix shows, in their own order."""
    if scores is None:
        return []
    return sorted(
        np.argsort(-scores.true_pixels - scores.predicted_pixels, kind="stable")[
            :_MOST_IN_MATRIX
        ].tolist()
    )
