"""The scores of each tag, their macro mean, and whether a correction carries over between tags."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ots.arrays import Flags, Floats
from ots.jobs.evaluate.scores import MOST_TAGS
from ots.learn.dataset import cross_fit
from ots.learn.learners import standard_correction
from ots.results.calibration import GROUPS_TO_JUDGE, TagScores
from ots.settings import Settings
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap, Statistic, as_share, estimate
from ots.stats.metrics import Sample

Key = tuple[str, str]  # A part of `TagScores`, and a figure in it.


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
        for key, statistic in _statistics(stages, rows, settings).items()
    }
    own: dict[str, dict[Key, Floats]] = {tag: {} for tag in masks}
    for (tag, key), drawn in bootstrap.draw(statistics).items():
        own[tag][key] = drawn
    by_tag, seed, bins = {}, settings.seed, settings.ece_bins
    for tag, rows in masks.items():
        part = stages.get("corrected", saved).take(rows)
        floor = metrics.ece_noise_floor(*part.forecasts, part.groups, seed, bins)
        by_tag[tag] = _scores(own[tag], part.groups, floor.mean)
    # A resample may lack a small tag, which then counts with its own value.
    macro = {
        key: np.mean([np.nan_to_num(each[key], nan=each[key][0]) for each in own.values()], axis=0)
        for key in set.intersection(*map(set, own.values()))
    }
    floors = [each.ece_floor or 0 for each in by_tag.values()]
    return by_tag, _scores(macro, saved.groups[sum(masks.values()) > 0], float(np.mean(floors)))


def _on_groups(statistic: Statistic, groups: np.ndarray) -> Statistic:
    return lambda weights: statistic(weights[groups])


def _statistics(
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
            alone = metrics.log_losses(
                cross_fit(fitter, raw.logprobs, raw, settings.seed), raw.labels
            )
            statistics["from_other_tags", "minus_own"] = bootstrap.mean(losses - alone)
    return statistics


def _scores(draws: Mapping[Key, Floats], groups: np.ndarray, floor: float) -> TagScores:
    parts: dict[str, Any] = {}
    for (part, figure), drawn in draws.items():
        found = as_share(estimate(drawn), groups) if figure == "accuracy" else estimate(drawn)
        is_few = len(np.unique(groups)) < metrics.FEWEST_OF_A_CLASS
        parts.setdefault(part, {})[figure] = found.without_interval() if is_few else found
    return TagScores(rows=len(groups), ece_floor=floor, **parts.pop("saved"), **parts)
