import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest

from ots import OtsError
from ots.certify import audits
from ots.cli.audit import main
from ots.evaluation import audit
from ots.jobs.backlog.checking import Outcomes, check_promises, promise_count
from ots.jobs.backlog.subjects import subjects_of
from ots.results.audit import AuditResults
from tests.backlog.test_predict import CASES, with_text
from tests.evaluation.made_up import choices, evaluated, nouls, scores


@pytest.fixture(scope="module")
def refund():
    return evaluated(with_text(nouls(600, signal=4))).calibration


def checks(found):
    (question,) = found.results.questions.values()
    return {(each.promise, each.option): each.verdict for each in question.checks}


@pytest.mark.parametrize(("errors", "rows"), [(0, 10), (3, 200), (12, 150), (7, 7)])
def test_the_tests_and_intervals_are_scipys(errors, rows):
    assert audits.chance_of_so_many(errors, rows, 0.05) == pytest.approx(
        binomtest(errors, rows, 0.05, "greater").pvalue
    )
    share = audits.exact_share(errors, rows)
    assert (share.low, share.high) == pytest.approx(binomtest(errors, rows).proportion_ci())


def test_a_promise_holds_only_on_evidence():
    verdicts = [audits.judge(0, rows, 0.05, 0.9, 0.025) for rows in (0, 44, 45)]
    assert verdicts == ["too few rows to tell", "too few rows to tell", "holds"]
    passing = [n for n in range(400) if audits.judge(n, 400, 0.05, 0.9, 0.025) == "holds"]
    assert binom.cdf(max(passing), 400, 0.05) <= 0.1 < binom.cdf(max(passing) + 1, 400, 0.05)


def test_false_alarms_stay_rare_with_every_rate_at_its_limit():
    (subject,) = subjects_of(evaluated(choices(900, 4), miss=0.1).calibration, None, None, None)
    assert promise_count(subject) == 3
    rule, random, alarms = subject.rule, np.random.default_rng(0), 0
    threshold = rule.threshold.model_copy(update={"miss": 0.05})
    subject = replace(subject, rule=rule.model_copy(update={"threshold": threshold}))
    for _ in range(1000):
        wrong, unlisted = random.random((2, 2000)) < 0.05
        outcomes = Outcomes(random.integers(4, size=2000), np.ones(2000, bool), wrong, unlisted)
        found = list(check_promises(subject, outcomes, audits.FALSE_ALARMS / 3))
        alarms += any(each.verdict == "broken" for each in found)
    assert 5 <= alarms <= 35


def test_the_questions_share_the_false_alarms(refund):
    team = evaluated(choices(900, 4), miss=0.2).calibration
    found = audit(pd.concat([nouls(50), choices(50)], axis=1), [refund, team])
    shares = [c.broken_below for each in found.results.questions.values() for c in each.checks]
    assert len(shares) == 7 and sum(shares) == pytest.approx(audits.FALSE_ALARMS)


@pytest.mark.parametrize(
    ("rows", "signal", "verdict"),
    [(600, 4, "holds"), (20, 4, "too few rows to tell"), (600, 2, "broken")],
)
def test_the_command_writes_its_verdict_and_gates(cli, tmp_path, refund, rows, signal, verdict):
    refund.save("c.json")
    with_text(nouls(rows, signal=signal, seed=1), "new").to_csv("<new>.csv", index=False)
    try:
        status = cli(main, "<new>.csv", "--calibration", "c.json", "--output", "out")
    except SystemExit as stop:
        status = stop.code
    assert status == (3 if verdict == "broken" else None)
    results = AuditResults.model_validate(json.loads((tmp_path / "out/audit.json").read_text()))
    assert (results.verdict, results.format_version) == (verdict, 1)
    assert f"Audit of &lt;new&gt;.csv: {verdict}" in (tmp_path / "out/report.html").read_text()
    assert sum(each.now.rows for each in results.questions["refund"].by_class.values()) == rows


def test_a_lost_class_breaks_its_promise_while_the_risk_holds():
    calibration = evaluated(nouls(2500, yes=0.04, signal=4.5)).calibration
    frame = nouls(3000, yes=0.02, signal=4.5, seed=1)
    frame.loc[frame.refund == "yes", "p_refund"] = frame.p_refund.min()
    assert checks(audit(frame, calibration)) == {
        ("risk", None): "holds",
        ("miss", "no"): "holds",
        ("miss", "yes"): "broken",
    }


def test_the_tolerance_forgives_a_level_and_the_shortlist_does_not():
    calibration = evaluated(scores(900, 0.3), tolerance=1).calibration
    found = checks(audit(scores(900, 0.6, seed=1), calibration))
    assert (found["risk", None], found["shortlist", None]) == ("holds", "broken")


def test_a_group_counts_once(caplog):
    frame = nouls(600, signal=4)
    calibration = evaluated(frame.assign(customer=range(600)), group="customer").calibration
    new = nouls(100, signal=4, seed=1).assign(customer=range(100))
    angry = pd.DataFrame({"refund": ["yes"] * 50, "p_refund": 0.01, "customer": -1})
    new = pd.concat([new, angry])
    found = audit(new, calibration)
    assert found.verdict != "broken" and found.results.questions["refund"].groups == 101
    assert audit(new.drop(columns="customer"), calibration).verdict == "broken"
    assert "grouped by 'customer'" in caplog.text


def test_seen_rows_can_break_a_promise_but_never_keep_it(refund, caplog):
    seen = with_text(nouls(600, signal=4))
    assert audit(seen, refund).verdict == "too few rows to tell"
    assert "600 of the rows were among those that the calibration was fitted on" in caplog.text
    worse = with_text(nouls(60, signal=1, seed=1), "new")
    assert audit(pd.concat([seen, worse]), refund).verdict == "broken"
    flipped = seen.assign(refund=np.where(seen.refund == "yes", "no", "yes"))
    assert "that the calibration saw" in repr(found := audit(flipped, refund))
    assert found.verdict == "broken"


def test_the_fitted_file_is_known_without_documents():
    frame = nouls(600, signal=4)
    found = audit(frame, evaluated(frame).calibration)
    assert found.results.questions["refund"].seen_rows == 600


def test_with_no_promise_nothing_is_broken(tmp_path):
    found = audit(nouls(100, signal=0), evaluated(nouls(200, signal=0.5)).calibration)
    assert found.verdict == "no promise"
    assert "no threshold or shortlist" in found.save(tmp_path).read_text()


def test_labels_are_found_or_their_absence_is_named(cli, refund, caplog):
    frame = with_text(nouls(300, signal=4, seed=1), "new")
    team = evaluated(choices(600)).calibration
    both = pd.concat([frame, choices(300).drop(columns="team")], axis=1)
    assert list(audit(both, [refund, team]).results.questions) == ["refund"]
    assert "no labels for 'team'" in caplog.text
    renamed = frame.rename(columns={"refund": "truth"}).replace({"yes": "TRUE", "no": "0"})
    assert audit(renamed, refund, label="truth").verdict == "holds"
    refund.save("c.json")
    renamed.to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match=r"no column 'refund'.*one of those with --label"):
        cli(main, "new.csv", "--calibration", "c.json")


def test_a_runs_report_is_not_overwritten(cli, without_reports):
    evaluated(nouls(300)).save("run")
    with pytest.raises(SystemExit, match="holds a run's own report"):
        cli(main, "new.csv", "--calibration", "run/calibration.json", "--output", "run")


@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [("ja-nein.csv", "nein", "ja"), ("german-booleans.csv", "FALSCH", "WAHR")],
)
def test_a_noul_s_labels_can_be_named(cli, tmp_path, refund, name, no, yes):
    refund.save("c.json")
    with pytest.raises(SystemExit, match="name the two labels with --option, the one for no first"):
        cli(main, CASES / name, "--calibration", "c.json")
    with pytest.raises(OtsError, match="name the two labels with options=,"):
        audit(CASES / name, refund)
    flags = ["--option", no, "--option", yes, "--output", "out"]
    cli(main, CASES / name, "--calibration", "c.json", *flags)
    saved = AuditResults.model_validate_json((tmp_path / "out/audit.json").read_text())
    for results in (saved, audit(CASES / name, refund, options={"refund": [no, yes]}).results):
        question = results.questions["refund"]
        assert (question.accuracy.value, list(question.by_class)) == (1, [no, yes])
    with pytest.raises(OtsError, match="the nouls are: 'refund'"):
        audit(CASES / name, refund, options={"refnud": [no, yes]})


def test_an_audit_is_told_only_of_its_own_settings():
    team = evaluated(choices(600)).calibration
    with pytest.raises(
        OtsError, match=r"the label 'legal' is not one of .*\. Correct the label\.$"
    ):
        audit(choices(5).assign(team="legal"), team)
