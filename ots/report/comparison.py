"""The report that compares saved runs. Those that scored the same rows get paired differences."""

import os
from collections import defaultdict
from functools import reduce
from pathlib import Path

import numpy as np

from ots.report.calibration import method_cells
from ots.report.canvas import forest, plot, plot_style
from ots.report.common import document_of, task_title
from ots.report.decision import AUTOMATION_CAPTION, automation_cells
from ots.report.document import Block, Document, Finding, Heading, Links, Plots, Table, Verdict
from ots.report.pages import STUDY_PAGES
from ots.report.tables import PAIRED, Row, grouped, table_of
from ots.report.words import change, counted, method_phrase, metric_name, sentence_case, shorten
from ots.report.writing import as_csv, as_latex, write_document
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.files import PREDICTIONS_FILE, load_predictions, load_results, replacing_run
from ots.stats.bootstrap import UNDEFINED, Bootstrap, Estimate, estimate
from ots.stats.metrics import table_statistics

Runs = dict[Path, Results]  # By folder.
Metrics = dict[str, Estimate]

# A run's name says these in its own words, or they only say where its files are.
_IMPLIED = {"model", "model.name", "task", "task.name", "task.label", "task.question"}
_IMPLIED |= {"task.benchmark", "task.include", "task.path", "cache.dir"}
_MODEL_KEYS = {"model.repo", "model.url", "task.probability"}


def compare(
    runs: list[Path],
    failures: list[str],
    folder: Path,
    *,
    force: bool = False,
    displacing: bool = True,
    pdf: bool = False,
) -> Document:
    """Write the comparison into `folder`. No model is loaded."""
    document = _page({run: load_results(run) for run in runs}, failures, folder)
    with replacing_run(folder, force=force, displacing=displacing) as draft:
        write_document(document, draft, pdf=pdf)
    return document


def _page(every: Runs, failures: list[str], folder: Path) -> Document:
    failed = [Finding("Did every run finish?", "No", failure, "bad") for failure in failures]
    blocks: list[Block] = [Verdict(failed)] if failed else []
    sections = _sections(every)
    is_measurement = any(each.is_measurement for each in _calibrations(every).values())
    if (grid := _models_by_tasks(sections)).rows and (is_measurement or len(sections) > 1):
        blocks.append(grid)
    summary = list(blocks)
    for number, runs in enumerate(sections.values(), 1):
        first, names = next(iter(runs.values())), _names(runs)
        task, study = first.task, first.study
        heading, key_rows = Heading(f"{task_title(task)} ({study})"), STUDY_PAGES[study].key_rows
        rows = [{"Run": names[at], **row} for at, each in runs.items() for row in key_rows(each)]
        own: list[Block] = [table_of(rows)]
        if study == "calibration":
            own = _calibration(_calibrations(runs), names, own[0], number)
        places = {name: Path(os.path.relpath(at, folder)).as_posix() for at, name in names.items()}
        links = Links({f"The full report on {name}": place for name, place in places.items()})
        blocks += [heading, f"On {task.rows:,} rows of {task.citation}.", *own, links]
        summary += [] if is_measurement and study == "calibration" else [heading, *own[:2]]

    titles = {task_title(each.task) for each in every.values()}
    compared = f"Comparison of {counted(len(every), 'run')}"
    subtitle = f"{compared}. Only runs on the very same rows are compared directly."
    title = titles.pop() if len(titles) == 1 else compared
    if is_measurement:
        title = shorten(f"Calibration on {', '.join(sections)}", 100)
    document = document_of(title, subtitle, blocks, summary, len(sections))
    document.files["table.csv"] = _tidy_table(sections, _names(every))
    if grid.rows:
        document.files["table.tex"] = as_latex(grid)
    return document


def _sections(runs: Runs) -> dict[str, Runs]:
    """A named one for each study and set of rows, with its runs in the order given."""
    alike: dict[tuple[str, ...], Runs] = defaultdict(dict)
    for folder, results in runs.items():
        rows = results.task.data_sha256_with_examples or results.task.data_sha256
        alike[results.study, results.task.type, rows][folder] = results
    titles = _names(dict(next(iter(own.items())) for own in alike.values()), "task")
    return dict(zip(titles.values(), alike.values(), strict=True))


def _names(runs: Runs, subject: str = "model") -> dict[Path, str]:
    """Each run's model or task, by what sets it apart: its name, question or another override."""
    facts = [
        {"model": each.model.name, "task": each.task.name}
        | {"label": each.task.label or "", "question": each.task.question or ""}
        for each in runs.values()
    ]
    told = [key for key in _varying(facts) if all(one[key] for one in facts)]
    implied = _IMPLIED | (_MODEL_KEYS if "model" in told else set())
    if subject == "task" and "model" in told:
        told.remove("model")
    labels, questions = ({one[key] for one in facts} for key in ("label", "question"))
    if "question" in told and len(labels) == len(questions):
        told.remove("question")  # Its column's name is shorter, and says as much.
    overrides = [each.provenance.overridden for each in runs.values()]
    others = [key for key in _varying(overrides) if key not in implied]
    if "task" in told and len({one["task"] for one in facts}) == len(facts):
        told = [key for key in told if key in ("model", "task")]
        if subject == "task":  # The caption has the rows.
            others = [key for key in others if key != "task.limit"]
    names = []
    for fact, own in zip(facts, overrides, strict=True):
        words = [fact[key] for key in told] + [f"{key}={own[key]}" for key in others if key in own]
        names.append(", ".join(words) or fact[subject])
    is_short = len({folder.name for folder in runs}) == len(runs)
    return {
        at: name if names.count(name) == 1 else f"{name} ({at.name if is_short else at})"
        for name, at in zip(names, runs, strict=True)
    }


def _varying(runs: list[dict[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run)
    return [key for key in keys if len({run.get(key) for run in runs}) > 1]


def _calibrations(runs: Runs) -> dict[Path, CalibrationResults]:
    return {at: each for at, each in runs.items() if isinstance(each, CalibrationResults)}


def _models_by_tasks(sections: dict[str, Runs]) -> Table:
    rows: dict[tuple[str, str], Row] = {}
    corrections = set()
    for task, runs in sections.items():
        names = _names(runs)
        for at, results in _calibrations(runs).items():
            # One correction serves every model, so that a column compares like with like.
            stages = {"raw": "raw", "corrected": results.standard}
            if results.fault:
                corrections.add(method_phrase(results.standard))
            for stage, method in (stages if results.fault else results.stages).items():
                scores = results.methods[method]
                cells = {"Accuracy": scores.metrics["accuracy"], "acc_norm": scores.acc_norm}
                cells |= {"ECE": scores.metrics["ece"], "Log loss": scores.metrics["log_loss"]}
                row = {"Model": names[at], "Probabilities": stage} | grouped(task, cells)
                rows.setdefault((names[at], stage), {}).update(row)
    sizes = (f"{next(iter(own.values())).task.rows:,} of {task}" for task, own in sections.items())
    caption = f"The rows are {'; '.join(sizes)}."
    if corrections:
        caption += f" Corrected is after {' or '.join(sorted(corrections))}, cross-fitted on each"
        caption += " task. Where a run prefers another method, that task's own table adds it."
    models = list(dict.fromkeys(name for name, _ in rows))
    ordered = sorted(rows.values(), key=lambda row: models.index(row["Model"]))
    return table_of(ordered, caption)


def _tidy_table(sections: dict[str, Runs], names: dict[Path, str]) -> str:
    runs = {names[at]: each for own in sections.values() for at, each in own.items()}
    keys = dict.fromkeys(key for each in runs.values() for key in each.provenance.overridden)
    rows = [
        {"run": name, "question": each.task.label} | keys | each.provenance.overridden | row
        for name, each in runs.items()
        for row in each.tidy_rows()
    ]
    return as_csv(rows)


def _calibration(
    runs: dict[Path, CalibrationResults], names: dict[Path, str], figures: Block, number: int
) -> list[Block]:
    named = {names[at]: each for at, each in runs.items()}
    first, differences = next(iter(named)), _differences(runs)
    blocks: list[Block] = []
    if not named[first].is_measurement:
        automated = [{"Run": name, **automation_cells(each)} for name, each in named.items()]
        blocks.append(table_of(automated, AUTOMATION_CAPTION))
    fitted = [(names[at], stage, metrics) for at, stage, metrics in differences if stage != "raw"]
    findings = [_finding(first, *each) for each in fitted]
    blocks += [Verdict(findings), figures] if findings else [figures]
    rows = [
        {f"Minus {first}": f"{names[at]}, {stage}"} | method_cells(named[first], own, paired=True)
        for at, stage, own in differences
    ]
    if rows:
        blocks.append(table_of(rows, f"Paired differences. {PAIRED}"))
    elif len(runs) > 1:
        blocks.append("These runs cannot be paired: one lacks predictions.parquet.")
    stages, plots = dict.fromkeys(stage for each in named.values() for stage in each.stages), []
    for metric, better in (("log_loss", "Lower is better."), ("accuracy", "Higher is better.")):
        series = {
            sentence_case(stage): [
                each.estimate(each.stages[stage], metric) if stage in each.stages else UNDEFINED
                for each in named.values()
            ]
            for stage in reversed(stages)
        }
        with plot_style():
            axes = forest(metric_name(metric), list(named), series)
        plots.append(plot(axes, f"{metric}_{number}", better))
    return [*blocks, Plots(plots)]


def _differences(runs: dict[Path, CalibrationResults]) -> list[tuple[Path, str, Metrics]]:
    """Each run minus the first, at each stage that both have."""
    if len(runs) < 2 or not all((folder / PREDICTIONS_FILE).is_file() for folder in runs):
        return []
    loaded = [load_predictions(folder, results) for folder, results in runs.items()]
    kept = [np.ones(len(places), bool) for _, places in loaded]
    if len({each.task.data_sha256 for each in runs.values()}) > 1:  # Each left its examples out.
        shared = reduce(np.intersect1d, (places for _, places in loaded))
        kept = [np.isin(places, shared) for _, places in loaded]
        if not len(shared) or len({rows.sum() for rows in kept}) > 1:
            return []
    origins = [each.provenance for each in runs.values()]
    bootstrap = Bootstrap(next(iter(loaded[0][0].values())).groups[kept[0]], origins[0].seed)
    first, *others = (
        {
            stage: bootstrap.draw(table_statistics(bootstrap, sample.take(rows), origin.ece_bins))
            for stage, sample in samples.items()
        }
        for (samples, _), rows, origin in zip(loaded, kept, origins, strict=True)
    )
    return [
        (folder, stage, {key: estimate(own[stage][key] - base[key]) for key in base})
        for folder, own in zip(list(runs)[1:], others, strict=True)
        for stage, base in first.items()
        if stage in own
    ]


def _finding(first: str, run: str, stage: str, metrics: Metrics) -> Finding:
    loss, accuracy = metrics["log_loss"], metrics["accuracy"]
    when = "Once corrected" if stage == "corrected" else "With each run's saved method"
    detail = (
        f"{when}, the first minus the second is {change(loss)} in log loss, where lower is "
        f"better, and {change(accuracy)} in accuracy."
    )
    question = f"Which gives better probabilities, {run} or {first}?"
    if not loss.side():
        return Finding(question, "Neither is clearly better", detail)
    return Finding(question, f"{run if loss.side() < 0 else first} does", detail, "good")
