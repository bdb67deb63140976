"""The scores of each method and of each tag, and what is wrong with the raw answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ots.arrays import Flags, Floats, Indices, normalise
from ots.jobs.evaluate.custom import Metric, as_measure
from ots.learn import calibrators
from ots.learn.dataset import Dataset, cross_fit
from ots.learn.learners import standard_correction
from ots.results.calibration import GROUPS_TO_JUDGE, Fault, MethodScores, TagScores
from ots.settings import Settings
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap, Estimate, Statistic, as_share, estimate, widened
from ots.stats.metrics import Sample

MOST_TAGS = 100
# Past this many probabilities, fewer resamples keep the run short; the intervals are narrow anyway.
_LARGE_CELLS = 500_000
_FEWER_RESAMPLES = 200

Key = tuple[str, str]  # A part of `TagScores`, and a figure in it.


def score_methods(
    answers: Mapping[str, Floats],
    rows: Dataset,
    seed: int,
    recommended: str = "raw",
    custom: Mapping[str, Metric] | None = None,
    bins: int = metrics.BINS,
) -> dict[str, MethodScores]:
    """Every method on the same rows and resamples, so that differences are paired."""
    labels, groups = rows.labels, rows.groups
    samples = {name: rows.answered(logprobs) for name, logprobs in answers.items()}
    fewer, draws = Bootstrap(groups, seed, _FEWER_RESAMPLES), {}
    bootstrap = fewer if rows.offered.size > _LARGE_CELLS else Bootstrap(groups, seed)
    for name, logprobs in answers.items():
        draws[name] = bootstrap.draw(metrics.table_statistics(bootstrap, samples[name], bins))
        for key, metric in (custom or {}).items():
            measure = as_measure(key, metric, logprobs, labels)
            draws[name] |= fewer.draw({key: fewer.of_rows(measure)})
    is_thin = len(metrics.thin_classes(labels, groups)) > 0
    rarest = np.unique(np.unique([labels, groups], axis=1)[0], return_counts=True)[1].min()
    outcomes = {  # The groups with a right answer or those with a wrong one, whichever are fewer.
        name: min(len(np.unique(groups[own])) for own in (each.right, ~each.right))
        for name, each in samples.items()
    }

    def estimates(name: str, minus: str | None = None) -> dict[str, Estimate]:
        own = draws[name]
        found = {key: estimate(own[key] - (draws[minus][key] if minus else 0)) for key in own}
        if not minus:
            found["accuracy"] = as_share(found["accuracy"], groups)
            for key, count in (("auc", rarest), ("error_auc", outcomes[name])):
                if found[key].value in (0, 1):  # No resample can differ, which is no certainty.
                    found[key] = widened(found[key], count)
        # Resampling a handful of rows of one class, or of errors, understates the doubt.
        unsure = ["auc"] if is_thin else []
        if min(outcomes[name], outcomes[minus or name]) < metrics.FEWEST_OF_A_CLASS:
            unsure += ["aurc", "augrc", "error_auc"]
        return found | {key: found[key].without_interval() for key in unsure}

    return {
        name: MethodScores(
            **estimates(name),
            minus_raw=estimates(name, "raw") if "raw" in draws else {},
            minus_recommended=estimates(name, recommended),
            ece_floor=metrics.ece_noise_floor(*sample.forecasts, groups, seed, bins),
            ece_debiased=metrics.debiased_ece(*sample.forecasts, groups, bins),
            brier_parts=metrics.brier_parts(sample),
        )
        for name, sample in samples.items()
    }


def accuracy_and_loss(sample: Sample, seed: int) -> dict[str, Estimate]:
    bootstrap = Bootstrap(sample.groups, seed)
    accuracy, loss = bootstrap.mean(sample.right), bootstrap.mean(sample.losses)
    draws = bootstrap.draw({"accuracy": accuracy, "log_loss": loss})
    return {name: _cautious(name, drawn, sample.groups) for name, drawn in draws.items()}


def _cautious(figure: str, drawn: Floats, groups: Indices) -> Estimate:
    """Of rows in these groups, which may be too few for the bootstrap's own interval."""
    if len(np.unique(groups)) < metrics.FEWEST_OF_A_CLASS:
        return estimate(drawn).without_interval()
    return as_share(estimate(drawn), groups) if figure == "accuracy" else estimate(drawn)


def lead_over(own: Floats, rivals: Sequence[Floats], sample: Dataset, seed: int) -> Estimate:
    """Log loss minus that of the best rival, paired."""
    best = min((metrics.log_losses(each, sample.labels) for each in rivals), key=np.mean)
    bootstrap = Bootstrap(sample.groups, seed)
    return bootstrap.estimate(bootstrap.mean(metrics.log_losses(own, sample.labels) - best))


def diagnose(sample: Sample, held_out: Mapping[str, Floats], seed: int) -> Fault:
    """Bias and sharpness, each judged by what mending it gains out of sample."""
    bootstrap = Bootstrap(sample.groups, seed)
    probabilities, outcomes = replace(sample, logprobs=normalise(sample.logprobs)).forecasts
    losses = {name: metrics.log_losses(each, sample.labels) for name, each in held_out.items()}
    statistics = {"lean": bootstrap.mean(probabilities - outcomes)}
    if sample.type == "noul":
        top = np.maximum(probabilities, 1 - probabilities)
        statistics["overconfidence"] = bootstrap.mean(top - sample.right)
        shifted = cross_fit(calibrators.fit_offset, sample.logprobs, sample, seed)
        offset_losses = metrics.log_losses(shifted, sample.labels)
        statistics["sharpness_gain"] = bootstrap.mean(offset_losses - losses["platt"])
        fit = calibrators.fit_platt(sample.logprobs, sample.labels)
    else:
        statistics["sharpness_gain"] = bootstrap.mean(losses["raw"] - losses["temperature"])
        fit = calibrators.fit_temperature(sample.logprobs, sample.labels)
    if "bias" in losses:
        statistics["bias_gain"] = bootstrap.mean(losses["temperature"] - losses["bias"])
    return Fault(slope=fit.scale, **bootstrap.estimates(statistics))


def score_tags(
    tags: Sequence[str | None], stages: Mapping[str, Sample], settings: Settings
) -> tuple[dict[str, TagScores], TagScores | None]:
    """Each tag, and the macro mean. `stages` has `saved`, and may have `raw` and `corrected`."""
    commonest = Counter(filter(None, tags)).most_common(MOST_TAGS)
    column, saved = np.array(tags, dtype=object), stages["saved"]
    masks = {tag: column == tag for tag, _ in sorted(commonest)}
    if not masks:
        return {}, None
    # All the tags share their resamples, since one group may have rows in several.
    bootstrap = Bootstrap(saved.groups, settings.seed)
    statistics = {
        (tag, key): _on_groups(statistic, np.unique(bootstrap.groups[rows]))
        for tag, rows in masks.items()
        for key, statistic in _tag_statistics(stages, rows, settings).items()
    }
    own: dict[str, dict[Key, Floats]] = {tag: {} for tag in masks}
    for (tag, key), drawn in bootstrap.draw(statistics).items():
        own[tag][key] = drawn
    by_tag, seed, bins = {}, settings.seed, settings.ece_bins
    for tag, rows in masks.items():
        part = stages.get("corrected", saved).take(rows)
        floor = metrics.ece_noise_floor(*part.forecasts, part.groups, seed, bins)
        by_tag[tag] = _tag_scores(own[tag], part.groups, floor.mean)
    # A resample may lack a small tag, which then counts with its own value.
    macro = {
        key: np.mean([np.nan_to_num(each[key], nan=each[key][0]) for each in own.values()], axis=0)
        for key in set.intersection(*map(set, own.values()))
    }
    mean_floor = float(np.mean([each.ece_floor or 0 for each in by_tag.values()]))
    return by_tag, _tag_scores(macro, saved.groups[sum(masks.values()) > 0], mean_floor)


def _on_groups(statistic: Statistic, groups: Indices) -> Statistic:
    return lambda weights: statistic(weights[groups])


def _tag_statistics(
    stages: Mapping[str, Sample], rows: Flags, settings: Settings
) -> dict[Key, Statistic]:
    own = {stage: sample.take(rows) for stage, sample in stages.items()}
    bootstrap, statistics = Bootstrap(own["saved"].groups, settings.seed), {}
    for stage, sample in own.items():
        statistics[stage, "accuracy"] = bootstrap.mean(sample.right)
        statistics[stage, "ece"] = metrics.ece(bootstrap, *sample.forecasts, settings.ece_bins)
        statistics[stage, "log_loss"] = bootstrap.mean(sample.losses)
    if "raw" not in own:
        return statistics
    raw, fitter = own["raw"], standard_correction(own["raw"].type).fitter
    others = stages["raw"].take(~np.isin(stages["raw"].groups, raw.groups))
    if len(np.unique(others.groups)) >= GROUPS_TO_JUDGE:
        carried = fitter(others.logprobs, others.labels).apply(raw.logprobs)
        losses = metrics.log_losses(carried, raw.labels)
        statistics["from_other_tags", "minus_raw"] = bootstrap.mean(losses - raw.losses)
        if bootstrap.group_count >= GROUPS_TO_JUDGE:
            alone = cross_fit(fitter, raw.logprobs, raw, settings.seed)
            excess = losses - metrics.log_losses(alone, raw.labels)
            statistics["from_other_tags", "minus_own"] = bootstrap.mean(excess)
    return statistics


def _tag_scores(draws: Mapping[Key, Floats], groups: Indices, floor: float) -> TagScores:
    parts: dict[str, Any] = {}
    for (part, figure), drawn in draws.items():
        parts.setdefault(part, {})[figure] = _cautious(figure, drawn, groups)
    return TagScores(rows=len(groups), ece_floor=floor, **parts.pop("saved"), **parts)
