"""Running a collection's plan into an output, under the rules in `output.py`."""

from dataclasses import replace

from segdask.core.digests import digest_of
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.formats.dataset import Record
from segdask.pipelines.operations import Plan
from segdask.pipelines.outputs.output import Output
from segdask.pipelines.outputs.run_record import Run


def write_plan(
    session: Session, plan: Plan, output: Output, source: str, tables: tuple[str, ...]
) -> Summary:
    classes = plan.classes if output.kind == "masks" else None
    model = digest_of(plan.recipes)
    run = Run(output.kind, source, model, classes, tables, dict(plan.details), plan.background)
    output.check(run, plan.dataset)
    session.workers_for(len(plan.dataset), [plan.dataset.url], [output.url])
    output.check_images(output.changed_images(session))

    plan, summary = plan.start()
    job = plan.job(_as_stored)
    rehearsal = Summary()
    if output.replacing:  # old results go only once the new ones exist, in the work store
        session.reduce(plan.job(_count), combine=sum, summary=rehearsal)
        if not rehearsal.n_done:
            rehearsal.conclude()
        job = replace(job, name="write")

    output.begin(failure.image for failure in rehearsal.failures())
    tasks = job.tasks(lambda shard: output.writer(shard.names))
    output.finish(session.run(tasks, job, summary=summary), summary)
    if output.replacing:
        summary.n_reused = rehearsal.n_reused
    return summary


def _as_stored(result: Record) -> Record:
    return result


def _count(result: Record) -> int:
    return 1
