"""What a study of shares found, and how, in sentences."""

from collections.abc import Iterable

from ots.report.document import Finding
from ots.report.words import in_words, interval, percent, whose_answers
from ots.results.shares import MEAN_LEVEL, QuestionShares, SharesResults
from ots.sources.source import kind_of

_MOST_FINDINGS = 3  # Questions. More are summed up together.

_FITS = {
    "none": "used without recalibration",
    "content_free": "corrected by the answer to an empty document",
    "temperature": "recalibrated by temperature scaling",
    "platt": "recalibrated by Platt scaling",
    "bias": "recalibrated by a temperature and a bias for each option",
    "isotonic": "recalibrated by isotonic regression",
    "head": "produced by a linear classifier that was fitted to the labels",
    "answers": "produced by weighing the given answers against the labels",
}


def shown_options(question: QuestionShares) -> list[str]:
    """A yes/no question's second share says all that its first does."""
    options = list(question.options)
    return options[1:] if question.type == "noul" else options


def findings(results: SharesResults) -> list[Finding]:
    questions = results.questions
    if len(questions) > _MOST_FINDINGS:
        return [_worth_of_many(list(questions.values()))]
    found = []
    for name, each in questions.items():
        found += [_shares(name, each), _worth(each), _halving(each)]
    return found


def _shares(name: str, question: QuestionShares) -> Finding:
    options = [each for each in shown_options(question) if each != MEAN_LEVEL]
    largest = max(options, key=lambda each: question.options[each].corrected.point)
    share = percent(question.options[largest].corrected)
    if question.type == "noul":
        asked = f"How many rows would be labelled {largest!r} in the column {name!r}?"
        answer = f"{share} of the rows"
    else:
        asked, answer = f"Which option of {name!r} has the largest share?", f"{largest!r}, {share}"
    details = []
    if question.first_level is not None:
        mean, top = question.options[MEAN_LEVEL].corrected, question.first_level + len(options) - 1
        details.append(
            f"The mean level, from {question.first_level} to {top}, is {interval(mean, '.2f')}."
        )
    counted = {each: question.options[each] for each in options}
    if question.unanswered < question.rows:
        worst = max(
            counted, key=lambda at: abs(counted[at].answers.point - counted[at].corrected.point)
        )
        details.append(
            f"Counting the model's answers would give {counted[worst].answers.point:.1%} for "
            f"{worst!r}, with no allowance for its errors."
        )
    return Finding(asked, answer, " ".join(details))


def _worth(question: QuestionShares) -> Finding:
    asked, gain = "What was the model worth?", question.worth - question.labelled
    if question.labelled == question.rows:
        detail = "Every row has a label. If you have unlabelled rows too, add them to the file."
        return Finding(asked, "Nothing", detail)
    if gain < 0.05 * question.labelled:
        detail = f"The intervals are about those of your {question.labelled:,} random labels alone."
        return Finding(asked, "Little or nothing", detail)
    detail = (
        f"With it, your {question.labelled:,} random labels give intervals as narrow as "
        f"{question.worth:,} would give alone."
    )
    return Finding(asked, f"About {gain:,} labels", detail, "good")


def _halving(question: QuestionShares) -> Finding:
    asked = "How many more labels would halve the intervals?"
    if question.more_to_halve is None:
        detail = (
            f"Labelling all of these {question.rows:,} rows would not be enough, because they are "
            f"a sample too. It takes about four times the rows, and four times the labels."
        )
        return Finding(asked, f"About {3 * question.labelled:,}, in a larger file", detail)
    detail = "Draw them at random from this file. It takes fewer if the model improves with them."
    return Finding(asked, f"About {question.more_to_halve:,}", detail)


def _worth_of_many(questions: list[QuestionShares]) -> Finding:
    gains = _span(each.worth - each.labelled for each in questions)
    return Finding(
        "What was the model worth?",
        f"About {gains} labels, depending on the question",
        f"That is on top of your {_span(each.labelled for each in questions)} random labels. A "
        "table below has each question's figure, and the labels that would halve its intervals.",
    )


def _span(counts: Iterable[int]) -> str:
    low, *_, high = sorted(list(counts) * 2)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _sources(results: SharesResults) -> str:
    questions, model, sources = results.questions.values(), results.model, []
    if kind_of(model) == "columns":
        sources.append(whose_answers(model) if len(questions) == 1 else "the answers in the file")
    elif kind_of(model) != "encoder" and any(each.reads_model for each in questions):
        revision = f" (revision {model.revision[:12]})" if model.revision else ""
        sources.append(f"the language model {model.repo}{revision}")
    encoders = dict.fromkeys(each.encoder for each in questions if each.encoder)
    return " and ".join([*sources, *(f"the sentence encoder {name}" for name in encoders)])


def methods_paragraph(results: SharesResults) -> str:
    questions = list(results.questions.values())
    labelled = _span(each.labelled for each in questions)
    sentences = [
        f"We estimated the share of each category of {in_words(list(results.questions))} among "
        f"{_span(each.rows for each in questions)} items, of which a random sample of {labelled} "
        "had reference labels."
    ]
    if methods := list(dict.fromkeys(each.method for each in questions if each.method)):
        fits = " or ".join(_FITS.get(each, each) for each in methods)
        sentences.append(
            f"Each item's probabilities came from {_sources(results)}, and were {fits}."
        )
        if methods != ["none"]:
            sentences.append(
                "For the labelled items they were cross-validated, so that none was fitted to its "
                "own label."
            )
    if any(each.fit_only for each in questions):
        sentences.append(
            f"A further {_span(each.fit_only for each in questions)} labelled items were not part "
            "of that sample, and served only to fit the model."
        )
    if any(each.method and each.unanswered for each in questions):
        sentences.append(
            f"The {_span(each.unanswered for each in questions)} items without a prediction were "
            "kept, and given the mean prediction."
        )
    weights = [share.weight for each in questions for share in each.options.values()]
    weight = " to ".join(dict.fromkeys(f"{each:.2f}" for each in (min(weights), max(weights))))
    sentences += [
        "We corrected for the model's errors by prediction-powered inference with power tuning "
        "(PPI++; Angelopoulos, Duchi and Zrnic, 2023), which gave the predictions a weight of "
        f"{weight}, where 0 uses the labels alone, and scaled the shares to sum to one.",
        "The 95% confidence intervals have an Agresti-Coull adjustment for small samples, and "
        "treat the items as a sample from a larger population.",
    ]
    if any(each.labelled_groups < each.labelled for each in questions):
        groups = _span(each.labelled_groups for each in questions)
        sentences.append(f"Variances are cluster-robust, with {groups} labelled clusters.")
    if any(each.differences for each in questions):
        sentences.append(
            f"Shares were estimated separately for each value of {results.tag!r}. Differences "
            "have Newcombe's intervals, with no adjustment for multiple comparisons."
        )
    sentences.append(
        f"The {labelled} labels were thereby as informative as about "
        f"{_span(each.worth for each in questions)} would have been alone. We used ots "
        f"{results.provenance.versions['ots']}."
    )
    return " ".join(sentences)
