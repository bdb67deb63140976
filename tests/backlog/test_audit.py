import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest
from sklearn.metrics import precision_recall_fscore_support

from ots import Noul, OtsError
from ots.certify import audits
from ots.cli.audit import main
from ots.evaluation import audit, evaluate, predict
from ots.report.audit import findings
from ots.results.audit import AuditResults
from tests.backlog.test_predict import CASES, with_text
from tests.evaluation.made_up import LEVELS, TEAMS, choices, evaluated, nouls, scores


@pytest.fixture(scope="module")
def refund():
    return evaluated(with_text(nouls(600, signal=4))).calibration


@pytest.fixture(scope="module")
def team():
    return evaluated(choices(900, 4)).calibration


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
    def judge(errors, rows):
        return audits.weigh(np.arange(rows) < errors, np.arange(rows), 0.05).verdict(0.9, 0.025)

    verdicts = [judge(0, rows) for rows in (0, 44, 45)]
    assert verdicts == ["too few rows to tell", "too few rows to tell", "holds"]
    passing = [errors for errors in range(400) if judge(errors, 400) == "holds"]
    assert binom.cdf(max(passing), 400, 0.05) <= 0.1 < binom.cdf(max(passing) + 1, 400, 0.05)


def test_the_chance_in_clusters_is_that_of_every_way_to_err():
    sizes = np.array([1, 1, 1, 2, 2, 5, 9])
    ways = np.array(list(product([0, 1], repeat=len(sizes))))
    chances = np.where(ways, 0.2, 0.8).prod(axis=1)
    for errors in range(sizes.sum() + 1):
        found = audits.chance_in_clusters(errors, np.arange(len(sizes)).repeat(sizes), 0.2)
        assert found == pytest.approx(chances[ways @ sizes >= errors].sum())


@pytest.mark.parametrize("large", [[], [150], [60, 60, 60], [8] * 40])
def test_false_alarms_stay_rare_with_the_rate_at_its_limit(large):
    sizes, random = np.array([1] * 350 + large), np.random.default_rng(0)
    clusters = np.arange(len(sizes)).repeat(sizes)
    verdicts = [
        audits.weigh(wrong[clusters], clusters, 0.05).verdict(0.9, audits.FALSE_ALARMS)
        for wrong in random.random((1000, len(sizes))) < 0.05
    ]
    assert 5 <= verdicts.count("broken") <= 35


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


def test_sorting_hides_no_fitted_rows_that_have_precise_probabilities():
    frame, new = nouls(600, signal=4), nouls(30, signal=4, seed=1)
    calibration = evaluated(frame).calibration
    found = audit(pd.concat([frame[:500], new]).sort_values("p_refund"), calibration)
    assert found.results.questions["refund"].seen_rows == 500 and found.verdict != "holds"
    assert audit(new, calibration).results.questions["refund"].seen_rows is None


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


def test_an_audit_is_told_only_of_its_own_settings(team):
    with pytest.raises(
        OtsError, match=r"the label 'legal' is not one of .*\. Correct the label\.$"
    ):
        audit(choices(5).assign(team="legal"), team)


def test_a_new_class_is_named_and_is_wrong_where_it_was_automated(team):
    found = audit(CASES / "audit-new-class.csv", team)
    question = found.results.questions["team"]
    assert (question.new_classes, question.checks[0].errors) == ({"legal": 1}, 0)
    assert "'legal'" in repr(found)

    frame = choices(400, 5, seed=1)
    assert audit(frame, team).verdict == "holds"
    frame.loc[:99, "team"] = ["None of these", "none of these."] * 50
    automated = predict(frame, team).query("not team_needs_person")
    question = audit(frame, team).results.questions["team"]
    assert (question.verdict, question.new_classes) == ("broken", {"None of these": 100})
    assert question.checks[0].errors == (automated.team_answer != automated.team).sum()


def test_a_new_class_is_no_level_that_a_tolerance_forgives():
    calibration = evaluated(scores(900, 0.3), tolerance=1).calibration
    frame = scores(300, 0.1, seed=1).replace({"great": "spam"})
    assert checks(audit(frame, calibration))["risk", None] == "broken"


@pytest.mark.parametrize("label", ["biling", "Bill-ing", "billings", "bíllíng", "bill", "blilING"])
def test_a_respelling_is_no_new_class(team, label):
    frame = choices(20)
    frame.loc[3, "team"] = label
    with pytest.raises(OtsError, match=f"index 3: the label '{label}' .* looks like 'billing'"):
        audit(frame, team)


def test_numbers_that_count_from_elsewhere_are_no_new_class():
    frame = scores(600, 0.3)
    frame["stars"] = frame.stars.map(LEVELS.index) + 1
    with pytest.raises(OtsError, match="the label '0' is not one of"):
        audit(frame.assign(stars=frame.stars - 1), evaluated(frame).calibration)


def test_a_noul_has_a_new_class_only_beside_both_of_its_labels(refund):
    frame = nouls(40, seed=1)
    with pytest.raises(OtsError, match="name the two labels"):
        audit(frame.replace({"yes": "sí"}), refund)
    with pytest.raises(OtsError, match="name the two labels"):
        audit(pd.concat([frame, frame.replace({"yes": "ja", "no": "nein"})]), refund)
    frame.loc[0, "refund"] = "spam"
    assert audit(frame, refund).results.questions["refund"].new_classes == {"spam": 1}


@pytest.mark.parametrize(
    ("blank", "share", "verdict"),
    [(100, 0.99, "too few rows to tell"), (1, 0.99, "holds"), (100, None, "holds")],
)
def test_blank_labels_never_help(blank, share, verdict):
    calibration = evaluated(nouls(900, signal=2.5)).calibration
    frame = nouls(600, signal=4, seed=1)
    if share is None:
        share = predict(frame, calibration).query("refund_needs_person").p_refund.iloc[0]
    found = audit(pd.concat([pd.DataFrame({"p_refund": [share] * blank}), frame]), calibration)
    question = found.results.questions["refund"]
    assert (found.verdict, question.rows) == (verdict, 600)
    assert question.left_out == {"without a label": blank}
    assert ("100 rows without a label could overturn" in repr(found)) == (verdict != "holds")


def test_blank_labels_do_not_excuse_a_broken_promise_or_hide_the_fitted_file(refund):
    blanks = pd.DataFrame({"p_refund": [0.99] * 500})
    assert audit(pd.concat([blanks, nouls(600, signal=2, seed=1)]), refund).verdict == "broken"
    frame = pd.concat([blanks[:5], nouls(600, signal=4)])
    assert audit(frame, evaluated(frame).calibration).results.questions["refund"].seen_rows == 600


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize(("label", "verdict"), [("no", "broken"), ("yes", "holds")])
def test_a_boilerplate_document_counts_once_for_each_row(seen, label, verdict):
    copy = pd.DataFrame({"text": ["Out of office"], "refund": label, "p_refund": 0.99})
    labelled = pd.concat([with_text(nouls(600, signal=4)), copy[: int(seen)]])
    new = pd.concat([with_text(nouls(400, signal=5, seed=1), "new"), *[copy] * 100])
    found = audit(new, evaluated(labelled).calibration)
    question = found.results.questions["refund"]
    assert [each.verdict for each in question.checks] == ["holds"]
    assert (found.verdict, question.seen_rows) == (verdict, 100 * seen)
    assert ("Counting every row" in repr(found)) == (verdict == "broken")


@pytest.mark.parametrize(("large", "verdict"), [(3, "too few rows to tell"), (25, "broken")])
def test_large_customers_count_by_their_rows(refund, large, verdict):
    frame = nouls(2000, signal=6, seed=1).assign(customer=range(2000))
    frame.loc[:599, "customer"] = -1 - np.arange(600) % large
    frame.loc[:279, "refund"] = frame.refund[:280].map({"yes": "no", "no": "yes"})
    question = audit(frame, refund, group="customer").results.questions["refund"]
    (by_group,), (by_row,) = question.checks, question.checks_by_row
    assert (by_group.verdict, question.verdict) == ("holds", verdict)
    assert by_row.rate.value == pytest.approx(0.14, abs=0.01) and by_row.independent_rows < 300
    assert by_group.broken_below + by_row.broken_below == audits.FALSE_ALARMS


def test_only_the_named_classes_are_promises():
    calibration = evaluated(nouls(1500, yes=0.2), risk=1, miss={"yes": 0.1}).calibration
    frame = nouls(1000, yes=0.2, signal=4, seed=1)
    (check,) = audit(frame, calibration).results.questions["refund"].checks
    assert (check.promise, check.option, check.verdict) == ("miss", "yes", "holds")
    assert check.broken_below == audits.FALSE_ALARMS
    sure_noes = pd.DataFrame({"p_refund": [0.01] * 40})
    assert audit(pd.concat([frame, sure_noes]), calibration).verdict == "too few rows to tell"
    assert (
        audit(pd.concat([frame, sure_noes.assign(refund="yes")]), calibration).verdict == "broken"
    )


def test_a_class_that_is_lost_against_no_promise_is_named(cli, team, tmp_path):
    frame = choices(1200, 6, seed=1)
    assert findings(audit(frame, team).results)[0].tone == "good"
    frame = frame[frame.team != "account"].reset_index(drop=True)
    frame.loc[:9, "team"] = "account"
    found = audit(frame, team)
    (finding,) = findings(found.results)
    assert (found.verdict, finding.tone) == ("holds", "warn")
    assert "holds" not in found.save(tmp_path).read_text() + repr(found)
    assert "'account'" in finding.answer and "Of 10 rows labelled 'account', 10" in finding.detail
    team.save("c.json")
    frame.to_csv("new.csv")
    with pytest.raises(SystemExit, match="4"):
        cli(main, "new.csv", "--calibration", "c.json")


def test_the_class_table_has_scikit_learns_scores(team, tmp_path):
    frame = choices(300, 2, seed=1)
    frame.loc[:19, "team"] = "legal"
    audit(frame, team).save(tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert "| Precision | Recall | F1 |" in page
    answers = predict(frame, team).team_answer
    for name, *figures, rows in zip(
        TEAMS, *precision_recall_fscore_support(frame.team, answers, labels=TEAMS), strict=True
    ):
        assert f"| {name} | {rows:.0f} | {' | '.join(f'{x:.3f}' for x in figures)} |" in page


def test_a_warning_in_python_names_no_keyword_that_audit_lacks(refund, caplog):
    frame = nouls(200, seed=1)
    frame.loc[5:9, "refund"] = "?"
    evaluated(frame)
    assert "criteria" in caplog.text
    caplog.clear()
    audit(frame, refund)
    assert "taken as unlabelled" in caplog.text and "criteria" not in caplog.text


def test_rows_without_documents_are_known_again_whatever_their_labels_are_now():
    def judged(seed):
        random = np.random.default_rng(seed)
        truth = random.random(400) < 0.5
        said = {name: truth ^ (random.random(400) < 0.03) for name in "ab"}
        return pd.DataFrame({"label": truth, **said})

    fitted = judged(0)
    calibration = evaluate(fitted, {"label": Noul()}, answers={"label": ["a", "b"]}).calibration
    resorted = audit(fitted.sort_values("label"), calibration)
    assert resorted.results.questions["label"].seen_rows == 400 and resorted.verdict != "holds"
    fitted.loc[0, "label"] = not fitted.label[0]
    again, new = (audit(rows, calibration).results for rows in (fitted, judged(1)))
    assert again.questions["label"].seen_rows == 400 and again.verdict != "holds"
    assert new.questions["label"].seen_rows is None
