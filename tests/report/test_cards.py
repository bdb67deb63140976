"""The report's findings, held to simulated models whose calibration is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from ots import Choice, Noul
from ots.evaluation import evaluate
from ots.report.verdict import calibration_finding, correction_finding

pytestmark = pytest.mark.usefixtures("cli")


def simulated(rows, options, sharpening, seed):
    """Labels are drawn from the true probabilities, and the model states sharper ones."""
    random = np.random.default_rng(seed)
    logits, names = random.normal(0, 1.5, (rows, options)), [*"abcd"[:options]]
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    stated = softmax(sharpening * logits, axis=1)
    question = Choice(criteria=dict.fromkeys(names)) if options > 2 else Noul()
    frame = pd.DataFrame({"q": np.array(names)[labels] if options > 2 else labels})
    return evaluate(frame, {"q": question}, probabilities=stated, risk=0.5).results["q"]


def answers(rows, options, sharpening, draws):
    found = []
    for seed in range(draws):
        results = simulated(rows, options, sharpening, seed)
        calibrated, helps = calibration_finding(results), correction_finding(results)
        assert (calibrated.tone == "good") == calibrated.answer.startswith("Yes")
        assert helps.answer != "Yes" or calibrated.answer.startswith("No")
        found.append(calibrated.answer)
    return found


@pytest.mark.parametrize("options", [2, 4])
@pytest.mark.parametrize(("sharpening", "wrong"), [(3, "under"), (0.4, "over")])
def test_a_miscalibrated_model_never_gets_a_yes_on_few_rows(options, sharpening, wrong):
    found = answers(61, options, sharpening, 4)
    assert not any(each.startswith("Yes") or wrong in each for each in found)


@pytest.mark.parametrize("options", [2, 4])
@pytest.mark.parametrize(("sharpening", "fault"), [(2, "overconfident"), (0.5, "underconfident")])
def test_enough_rows_name_the_fault(options, sharpening, fault):
    assert all(fault in each for each in answers(1000, options, sharpening, 1))


@pytest.mark.parametrize("options", [2, 4])
def test_a_calibrated_model_gets_a_yes_only_on_many_rows(options):
    few, many = answers(61, options, 1, 5), answers(3000, options, 1, 3)
    assert few.count("These rows cannot tell") >= 4
    assert sum(each.startswith("Yes") for each in many) >= 2


def test_the_table_breaks_ties_as_the_rule_does():
    frame = pd.DataFrame({"q": ["z", "a", "z", "z"] * 50, "z": [0.9, 0.1, 0.5, 0.9] * 50})
    question = {"q": Choice(criteria=dict.fromkeys("za"))}
    result = evaluate(
        frame.assign(a=1 - frame.z), question, probabilities={"q": {"z": "z", "a": "a"}}
    )
    raw = result.calibration.corrections[0].raw(question["q"])
    decided = raw.decide(np.log(np.column_stack([1 - frame.z, frame.z])))
    accuracy = result.results["q"].estimate("raw", "accuracy").value
    assert accuracy == (frame.q == decided.answers).mean() == 0.75


def test_six_right_of_six_is_no_certainty():
    frame = pd.DataFrame({"q": ["yes", "no"] * 3, "p": [0.9, 0.1] * 3})
    accuracy = (
        evaluate(frame, {"q": Noul()}, probabilities="p").results["q"].estimate("raw", "accuracy")
    )
    assert (accuracy.value, accuracy.high) == (1, 1) and accuracy.low == pytest.approx(
        0.61, abs=0.01
    )
