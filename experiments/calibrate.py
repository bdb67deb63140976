"""`ots-calibrate`: Write a general calibration.json for ots-server, without labels of your own.

It corrects a model's probabilities on the bundled synthetic data, for yes/no, choice and score
questions, and promises no error rate. If you have labels, use ots-run.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.config import load_settings
from ots.cli.console import add_flag, command, command_parser
from ots.drafts import Outputs, draft_in
from ots.errors import OtsError
from ots.jobs.evaluate.evidence import Evidence, from_model
from ots.jobs.evaluate.export import as_calibration, as_rule
from ots.jobs.evaluate.job import check_can_fit
from ots.jobs.evaluate.scores import score_methods
from ots.learn.learners import learners_for, recommend, standard_correction
from ots.report.document import Table
from ots.report.words import interval
from ots.report.writing import as_plain_text
from ots.rules.featurizer import Featurizer
from ots.rules.rule import Rule
from ots.settings import Settings

_TASKS = ("synthetic", "synthetic-choice", "synthetic-score")
_METRICS = {"accuracy": "Accuracy", "ece": "ECE", "log_loss": "Log loss"}


def main() -> None:
    parser, meaning = command_parser(__doc__), "settings as for ots-run, such as model=smollm2-360m"
    add_flag(parser, "overrides KEY=VALUE", meaning, nargs="*")
    add_flag(parser, "--output OUT", "the file to write", type=Path, default="calibration.json")
    arguments = parser.parse_intermixed_args()
    with command("key"):
        if any(override.startswith(("task=", "task.path=")) for override in arguments.overrides):
            raise OtsError(
                "ots-calibrate always uses the synthetic sets. For your own task, use ots-run."
            )
        each = [load_settings([f"task={task}", *arguments.overrides]) for task in _TASKS]
        first, settings = each[0], each[0].resolved
        table = Table(["Type", "Held out", *_METRICS.values()], [])
        tasks = {
            one.task.title: task for one in each for task in one.task.load(settings.seed).values()
        }
        if settings.examples:
            raise OtsError("Examples belong to a task of your own. Use ots-run for them.")
        for task in tasks.values():
            check_can_fit(task)
        path = arguments.output.expanduser().resolve()  # A link stays a link.
        outputs = Outputs(path.parent, _writer(arguments.overrides), arguments.force)
        outputs.check([path.name])
        with Featurizer(first.model_of(first.model).source(), settings.cache_dir) as featurizer:
            gathered = list(from_model(tasks, featurizer, replace(settings, head="never")).values())
        corrections = [_fit(evidence, settings, table) for evidence in gathered]
        print(as_plain_text(table))
        with draft_in(path.parent) as draft:
            as_calibration(gathered[0], corrections).save(draft / path.name)
            outputs.publish(draft)
        print(f"Calibration: {arguments.output}")


def _fit(evidence: Evidence, settings: Settings, table: Table) -> Rule:
    kind, rows, seed = evidence.task.type, evidence.dataset, settings.seed
    learners, standard = learners_for(rows), standard_correction(kind).method
    names: list[str] = ["none", standard]
    fits = {name: learners[name](rows, seed) for name in names}
    held_out = {name: fit.held_out for name, fit in fits.items()}
    method = recommend(held_out, rows, seed)
    after = f"after {standard}" + (" (no clear gain: not used)" if method == "none" else "")
    answers = {"raw": held_out["none"], standard: held_out[standard]}
    scores = score_methods(answers, rows, seed, bins=settings.ece_bins)
    for stage, score in zip(("before", after), scores.values(), strict=True):
        table.rows.append([kind, stage, *(interval(score.metrics[metric]) for metric in _METRICS)])
    return as_rule(evidence, fits[method].scorer, np.arange(len(rows.labels)), None, None)


def _writer(overrides: list[str]) -> str:
    """Other settings make another command: a server may be relying on the file that is there."""
    settings = "\n".join(sorted(overrides)).encode(errors="surrogateescape")
    return f"calibrate {hashlib.sha256(settings).hexdigest()[:12]}"
