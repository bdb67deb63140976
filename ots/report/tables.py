"""The tables of a calibration study."""

from ots.report.document import Block, Heading, Table
from ots.report.words import (
    class_name,
    class_scores,
    difference,
    interval,
    method_name,
    metric_name,
    share,
)
from ots.results.calibration import CalibrationResults


def main_table(results: CalibrationResults) -> Table:
    header = ["Method", *map(metric_name, results.metric_names)]
    header.insert(4, "ECE floor")
    rows = []
    for name, row in results.methods.items():
        rows.append([method_name(name), *map(interval, row.metrics.values())])
        rows[-1].insert(4, f"{row.ece_floor.mean:.3f}")
    caption = (
        f"Recommended: {method_name(results.recommended)}. Each method is scored on rows "
        "that it was not fitted on, and may come from another task or model. The ECE floor is "
        "what perfectly calibrated probabilities would get on this many rows."
    )
    return Table(header, rows, caption, highlight=list(results.methods).index(results.chosen))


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
        [f"Minus {method_name(base).lower()}", *map(metric_name, results.metric_names)],
        [
            [
                method_name(name),
                *(
                    difference(each, metric)
                    for metric, each in (row.minus_raw or row.minus_recommended).items()
                ),
            ]
            for name, row in results.methods.items()
            if name != base
        ],
        "Paired differences: both sides see the same resampled groups. Tied means that the "
        "interval holds 0.",
    )


def class_table(results: CalibrationResults) -> list[Block]:
    threshold = results.threshold
    scored = any(each.right is not None for each in threshold.by_class.values())
    rows = []
    for option, each in threshold.by_class.items():
        fates = each.automated - each.missed, each.missed, each.rows - each.automated
        cells = [f"{count:,} ({share(count / each.rows)})" if each.rows else "0" for count in fates]
        rows.append([class_name(results, option), f"{each.rows:,}", *cells])
        if scored:
            rows[-1] += class_scores(each)
    if threshold.min_probability is None:
        caption = "No threshold is certified, so every row goes to a person."
    else:
        caption = "Each row was answered by a fit that did not see its label."
        if not threshold.miss:
            caption += " The promise covers the classes together; miss= adds one for each class."
    header = ["Label", "Rows", "Automated rightly", "Automated wrongly", "Sent to a person"]
    if scored:
        header += ["Precision", "Recall", "F1"]
        caption += " Precision, recall and F1 are of all the answers, automated or not."
    return [Table(header, rows, caption)] if rows else []


def tag_table(results: CalibrationResults) -> list[Block]:
    rows = [
        [tag, f"{each.rows:,}", interval(each.accuracy), interval(each.log_loss)]
        for tag, each in results.by_tag.items()
    ]
    caption = "The recommended method, held out. The promise covers all tags together, not each."
    return (
        [Heading("By tag"), Table(["Tag", "Rows", "Accuracy", "Log loss"], rows, caption)]
        if rows
        else []
    )


def brier_table(results: CalibrationResults) -> Table:
    return Table(
        ["Method", "Brier", "Miscalibration", "Discrimination", "Uncertainty", "Debiased ECE"],
        [
            [
                method_name(name),
                *(
                    f"{value:z.3f}"
                    for value in (
                        row.metrics["brier"].point,
                        *row.brier_parts.values(),
                        row.ece_debiased,
                    )
                ),
            ]
            for name, row in results.methods.items()
        ],
        "Brier = miscalibration - discrimination + uncertainty. A correction removes "
        "miscalibration; only a head or a better model adds much discrimination. Debiased ECE is a "
        "root mean square over equal-mass bins, less sampling noise.",
    )
