"""The calibration study of an lm-eval benchmark, with what makes its figures citable."""

import logging
from dataclasses import replace

import pyarrow as pa

from ots.jobs.evaluate.evidence import Evidence, gather
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.job import Job, check_can_fit, check_head, check_tasks
from ots.jobs.evaluate.result import Evaluation
from ots.jobs.evaluate.study import study
from ots.prompting.continuations import CONTEXT_NOTE, WORDING
from ots.results.calibration import CalibrationResults
from ots.stats.bootstrap import share_of
from ots.tables.benchmark import BenchmarkTask

_log = logging.getLogger(__name__)


def run_benchmark(job: Job, task: BenchmarkTask) -> Evaluation:
    tasks = {task.spec.name: task}
    check_can_fit(task)
    check_tasks(job, tasks)
    check_head(job, has_states=job.has_model)
    if job.settings.head == "auto" and not (task.has_shared_answers or job.encoder):
        # The states are read before the options, so they cannot tell which of them is right.
        job = replace(job, settings=replace(job.settings, head="never"))
    with job.featurizer() as featurizer:
        (evidence,) = gather(job, tasks, featurizer).values()
        if logged := task.benchmark.logged_model:
            evidence.answered = evidence.answered._replace(title=logged)
        truncated = _note_truncated(evidence)
        finished = study(evidence, job, featurizer)
    results = finished.results
    assert isinstance(results, CalibrationResults)
    summary = task.benchmark.model_copy(update={"rows_truncated": truncated})
    right = task.right_by_length(evidence.raw.logprobs)
    acc_norm = {"acc_norm": share_of(right, task.groups, job.settings.seed)}
    added = {
        "task": results.task.model_copy(update={"benchmark": summary}),
        "methods": results.methods | {"raw": results.methods["raw"].model_copy(update=acc_norm)},
    }
    finished = finished._replace(
        results=results.model_copy(update=added), predictions=_as_listed(finished.predictions, task)
    )
    # What was fitted on lm-eval's prompt says nothing of ours, so no other command may apply it.
    calibration = as_calibration(evidence, finished.rules).model_copy(update={"wording": WORDING})
    return Evaluation({task.spec.name: finished}, calibration, job)


def _note_truncated(evidence: Evidence) -> int:
    context = int(evidence.answered.notes.get(CONTEXT_NOTE, 0))
    lengths = [readout.state_tokens or 0 for readout in evidence.answered.readouts]
    if count := sum(length > context for length in lengths):
        evidence.notes.append(
            f"{count:,} prompts, of up to {max(lengths):,} tokens, are longer than the model's "
            f"context of {context:,}. Their beginnings were cut off, as lm-eval cuts them."
        )
        _log.warning("%s", evidence.notes[-1])
    return count


def _as_listed(predictions: pa.Table, task: BenchmarkTask) -> pa.Table:
    """With each row's options in lm-eval's order, where they were shuffled."""
    rows = predictions.to_pylist()
    for row in rows:
        order = task.listed[row["row"]].order
        row["label"] = order[row["label"]]
        for name, values in row.items():
            if isinstance(values, list):
                row[name] = [value for _, value in sorted(zip(order, values, strict=True))]
    return pa.Table.from_pylist(rows, predictions.schema)
