"""The tables of a calibration study."""

from collections.abc import Mapping

from ots.report.document import Block, Heading, Table
from ots.report.words import (
    class_name,
    class_scores,
    difference,
    interval,
    levels_of,
    method_name,
    metric_name,
    percent,
    rate,
    share,
    shorten,
)
from ots.results.calibration import CalibrationResults, MethodScores
from ots.rules.promises import CONFIDENCE, ClassCount

CLASSES_AT_FIRST = 10
AUTOMATION = ["Automated", "Error allowed", "Loss of the class that fares worst"]
AUTOMATION_CAPTION = (
    f"Each row of this table has its own promise: with {CONFIDENCE:.0%} confidence, the error "
    "among its automated answers is within what is allowed. The rest go to a person. A class's "
    "loss is the share of its rows that were automated wrongly."
)
FATES = ["Automated rightly", "Automated wrongly", "Sent to a person"]


def _methods(results: CalibrationResults) -> dict[str, MethodScores]:
    """A head with one source is the same as that source alone, which then needs no row."""
    sources = results.head.sources if results.head and "head" in results.methods else []
    repeated = sources if len(sources) == 1 else []
    return {name: row for name, row in results.methods.items() if name not in repeated}


def main_table(results: CalibrationResults) -> Table:
    header = ["Method", *map(metric_name, results.metric_names)]
    header.insert(4, "ECE floor")
    rows = []
    for name, row in _methods(results).items():
        rows.append([method_name(name), *map(interval, row.metrics.values())])
        rows[-1].insert(4, f"{row.ece_floor.mean:.3f}")
    caption = (
        f"The saved method is the row {method_name(results.chosen)}. These figures are of all the "
        "answers, automated or not, and each method is scored on rows that it was not fitted on. "
        "Higher is better for accuracy and AUC, and lower for the other built-in metrics. The "
        "terms are explained at the end."
    )
    if any("_from_" in name for name in results.methods):
        caption += " A method that is from another task or model was fitted on that one's answers."
    return Table(header, rows, caption, highlight=list(_methods(results)).index(results.chosen))


def csv_rows(results: CalibrationResults) -> list[dict[str, object]]:
    rows = []
    for name, row in results.methods.items():
        cells: dict[str, object] = {"method": name}
        for suffix, estimates in (("", row.metrics), ("_minus_raw", row.minus_raw)):
            for metric, each in estimates.items():
                stem = metric + suffix
                cells |= {stem: each.value, f"{stem}_low": each.low, f"{stem}_high": each.high}
        cells |= {"ece_floor": row.ece_floor.mean, "ece_debiased": row.ece_debiased}
        rows.append(cells | {f"brier_{part}": value for part, value in row.brier_parts.items()})
    return rows


def differences(results: CalibrationResults) -> Table:
    base = "raw" if "raw" in results.methods else results.chosen
    return Table(
        ["Method", *map(metric_name, results.metric_names)],
        [
            [
                method_name(name),
                *(
                    difference(each, metric)
                    for metric, each in (row.minus_raw or row.minus_recommended).items()
                ),
            ]
            for name, row in _methods(results).items()
            if name != base
        ],
        f"Each method's figure minus that of the row {method_name(base)}. The differences are "
        "paired: both sides are scored on the same bootstrap samples. Tied means that the "
        "interval includes 0.",
    )


def worst_first(counts: Mapping[str, ClassCount]) -> list[str]:
    """By the share of a class that is automated wrongly, and then by the share sent to a person."""
    # One row is added, so that a class of one row does not speak for them all.
    return sorted(
        counts,
        key=lambda name: (
            -counts[name].missed / (counts[name].rows + 1),
            counts[name].automated / max(counts[name].rows, 1),
        ),
    )


def fates(count: ClassCount) -> list[str]:
    """The cells under `FATES`."""
    parts = count.automated - count.missed, count.missed, count.rows - count.automated
    return [f"{part:,} ({share(part / count.rows)})" if count.rows else "0" for part in parts]


def class_table(results: CalibrationResults, *, explained: bool = True) -> list[Block]:
    """What automating costs each class or, where there are many, those that fare worst."""
    threshold, (options, others) = results.threshold, _first_and_other_classes(results)
    if not options:
        return []
    told = []
    if others:
        count = len(threshold.by_class)
        told.append(f"These are the {len(options)} classes that fare worst, of {count}.")
    if (tested := sum(each.rows for each in threshold.by_class.values())) < results.task.rows:
        told.append(f"The table counts the {tested:,} rows on which the promise was tested.")
    if explained:
        told.append("Each row was answered by a fit that did not see its label.")
    if explained and not threshold.miss:
        told.append(
            "The promise is about all automated answers together, so one class can fare worse. "
            "The setting miss adds a promise for each class."
        )
    return [_fates_table(results, options, " ".join(told))]


def other_classes(results: CalibrationResults) -> list[Block]:
    """Those that `class_table` leaves out."""
    _, others = _first_and_other_classes(results)
    if not others:
        return []
    return [Heading("What automating costs the other classes"), _fates_table(results, others, "")]


def _first_and_other_classes(results: CalibrationResults) -> tuple[list[str], list[str]]:
    counts = results.threshold.by_class
    if results.threshold.min_probability is None or not has_classes(results):
        return [], []
    options = worst_first(counts) if len(counts) > CLASSES_AT_FIRST else list(counts)
    return options[:CLASSES_AT_FIRST], options[CLASSES_AT_FIRST:]


def _fates_table(results: CalibrationResults, options: list[str], caption: str) -> Table:
    counts = results.threshold.by_class
    rows = [
        [_explained(results, option), f"{counts[option].rows:,}", *fates(counts[option])]
        for option in options
    ]
    return Table(["Label", "Rows", *FATES], rows, caption)


def _explained(results: CalibrationResults, option: str) -> str:
    """A label that is only a code, such as 3, is followed by what it stands for."""
    name, labels = class_name(results, option), results.task.labels
    if labels and (meaning := labels[option].meaning):
        return f"{name} ({shorten(meaning, 40)})"
    return name


def scores_table(results: CalibrationResults) -> list[Block]:
    """Precision, recall and F1, and how often each automated answer is wrong."""
    threshold = results.threshold
    counts, errors = threshold.by_class, {each.answer: each for each in threshold.by_answer}
    header, caption = ["Label"], []
    rows = {class_name(results, option): [_explained(results, option)] for option in counts}
    if any(each.right is not None for each in counts.values()):
        header += ["Rows", "Precision", "Recall", "F1"]
        caption.append("Precision, recall and F1 are of all the answers, automated or not.")
        for option, each in counts.items():
            rows[class_name(results, option)] += [f"{each.rows:,}", *class_scores(each)]
    if errors.keys() & rows.keys():
        header += ["Automated as this", "Of those, wrong"]
        caption.append(
            "The last two columns count the automated answers that name the label. The promised "
            "error rate covers those answers together, and not each label's."
        )
        if results.task.groups < results.task.rows:
            caption.append("Those two columns count one row from each group.")
        for name, cells in rows.items():
            own = errors.get(name)
            cells += [f"{own.rows:,}", percent(own)] if own else ["0", "n/a"]
    return [Table(header, list(rows.values()), " ".join(caption))] if caption else []


def automation(results: CalibrationResults) -> list[str]:
    """The cells under `AUTOMATION`, where a page has a row for each question or run."""
    threshold = results.threshold
    allowed = rate(threshold.risk) if threshold.risk < 1 else "no limit"
    if threshold.tolerance:
        allowed += f" (over {levels_of(threshold.tolerance)} off)"
    if threshold.min_probability is None:
        return ["none", allowed, "n/a"]
    counts, lost = threshold.by_class, "n/a"
    if counts and has_classes(results):
        worst = worst_first(counts)[0]
        name = shorten(class_name(results, worst), 24)
        missed = counts[worst].missed
        lost = f"{share(missed / counts[worst].rows)} of {name!r}" if missed else "none"
    return [share(threshold.coverage), allowed, lost]


def has_classes(results: CalibrationResults) -> bool:
    """Where each row has its own options, they are no classes."""
    return results.task.question is not None or results.task.type != "choice"


def tag_table(results: CalibrationResults) -> list[Block]:
    rows = [
        [tag, f"{each.rows:,}", interval(each.accuracy), interval(each.log_loss)]
        for tag, each in results.by_tag.items()
    ]
    caption = (
        "The saved method, on rows that it was not fitted on. The promise covers all the tags "
        "together, and not each one."
    )
    return (
        [Heading("By tag"), Table(["Tag", "Rows", "Accuracy", "Log loss"], rows, caption)]
        if rows
        else []
    )


def brier_table(results: CalibrationResults) -> Table:
    return Table(
        ["Method", "Miscalibration", "Discrimination", "Uncertainty", "Debiased ECE"],
        [
            [
                method_name(name),
                *(f"{value:z.3f}" for value in (*row.brier_parts.values(), row.ece_debiased)),
            ]
            for name, row in _methods(results).items()
        ],
        "The Brier score is miscalibration, minus discrimination, plus uncertainty. Recalibration "
        "removes miscalibration, but only a trained classifier or a better model adds much "
        "discrimination. The debiased ECE is a root mean square over bins with equal numbers of "
        "rows, from which sampling noise has been subtracted.",
    )
