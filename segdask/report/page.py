"""Gathers what the page shows. It reads a fixed number of images, however many there are."""

import base64
import hashlib
from collections import Counter
from itertools import islice

import jinja2
import numpy as np

from segdask.core.errors import SegdaskError
from segdask.core.imaging.drawing import colour_of
from segdask.evaluation.confusion import NO_CLASS, Scores
from segdask.formats import files
from segdask.formats.dataset import Dataset, sample
from segdask.formats.text import read_table
from segdask.pipelines.evaluation.evaluate import MEASURES
from segdask.pipelines.outputs.results import list_output
from segdask.pipelines.outputs.run_record import Evaluation, Run, RunRecord
from segdask.pipelines.sources.locations import require_source
from segdask.report.cards import Cards

# These keep the page small; all are chosen by hand.
_N_SAMPLED = 24
_N_LEAST_CONFIDENT = 12
_MAX_CLASSES_IN_MATRIX = 60


def write_report(out: files.Where, compare: files.Where | None = None) -> str:
    """Write `report.html`, one self-contained page, beside the results of a job.

    It shows the scores too, if `segdask.evaluate` has been run on these results.

    Parameters
    ----------
    out : path or URL
        A folder or a store of masks or regions.
    compare : path or URL, optional
        Another run's output, whose masks and scores are shown alongside.

    Returns
    -------
    str
        The page's path or URL.

    Examples
    --------
    >>> summary = segdask.predict("scenes.model", "photos").write("out")
    >>> segdask.write_report("out")
    '.../out/report.html'
    """
    url = files.absolute(out)
    require_source(url)
    run_record = RunRecord.read(url)
    evaluation = run_record.scored
    run = _run_to_show(run_record)
    if run and run.kind == "values":
        raise SegdaskError(
            f"{url} holds the results of `map`, and a report shows masks or regions."
        )
    results = list_output(url, run.kind if run else "masks")
    other_results = None
    other_scores = None
    other_title = None
    if compare:
        other_url = files.absolute(compare)
        require_source(other_url)
        other_results = list_output(other_url, "masks")
        other_scores = _scores(RunRecord.read(other_url).scored)
        other_title = other_url.rpartition("/")[2]
    cards = Cards(results, run, evaluation, other_results)
    scores = _scores(evaluation)
    page = _render(
        title=url.rpartition("/")[2],
        run=run,
        n_results=len(results),
        classes=cards.classes,
        evaluation=evaluation,
        scores=scores,
        in_matrix=_largest_classes(scores) if scores else [],
        measures=_measures(evaluation) if evaluation else [],
        other=other_title,
        other_scores=other_scores,
        cards=[cards(name) for name in _names_to_show(url, results, run, evaluation)],
    )
    run_record.write("report.html", page.encode(errors="backslashreplace"))
    return f"{url}/report.html"


def _run_to_show(run_record: RunRecord) -> Run | None:
    """Return the run whose masks were scored, or else the latest."""
    if run_record.scored:
        return run_record.runs.get("masks")
    return next(reversed(run_record.runs.values()), None)


def _names_to_show(
    url: str, results: Dataset, run: Run | None, evaluation: Evaluation | None
) -> list[str]:
    """Return the worst results, the least confident, and a sample of all."""
    names = []
    if evaluation:
        names += [name for _, name in evaluation.worst]
    if run and "confidence" in run.tables and files.exists(f"{url}/confidence.csv"):
        rows = read_table(f"{url}/confidence.csv", ["image"])
        names += [row["image"] for _, row in islice(rows, _N_LEAST_CONFIDENT)]
    (sampled,) = sample([results], _N_SAMPLED)
    names += [entry.name for entry in sampled]
    return list(dict.fromkeys(names))


def _scores(evaluation: Evaluation | None) -> Scores | None:
    if evaluation is None:
        return None
    counts = Counter({(true, predicted): count for true, predicted, count in evaluation.counts})
    return Scores(evaluation.true_legend.classes, counts)


def _largest_classes(scores: Scores) -> list[int]:
    """Return the classes that the confusion matrix shows, in their own order."""
    sizes = scores.true_pixels + scores.predicted_pixels
    largest_first = np.argsort(-sizes, kind="stable")
    return sorted(largest_first[:_MAX_CLASSES_IN_MATRIX].tolist())


def _measures(evaluation: Evaluation) -> list[tuple[str, str, float]]:
    """Return the caption, the format and the value of each further measure."""
    rows = []
    for key, value in evaluation.measures.items():
        if value is not None:
            caption, form = MEASURES[key]
            rows.append((caption, form, value))
    return rows


def _render(**values: object) -> str:
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script, _, _ = loader.get_source(environment, "page.js")
    # The page's content security policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("page.html").render(
        values, colour_of=colour_of, no_class=NO_CLASS, script=script, script_hash=script_hash
    )
