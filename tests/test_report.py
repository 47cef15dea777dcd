import csv
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats
from sklearn.calibration import calibration_curve
from support.runs import made_up_row, made_up_run

from cas_dist.cli import main
from cas_dist.report import writing
from cas_dist.report.charts import charts
from cas_dist.report.reading import read_runs

HOSTILE = (
    "=1+1<information>forged</information></script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\"> 𝒳 {{ 7 * 7 }}",
    "<answer>007</answer>",
)


def outcomes(seed, accuracy, count=200, **more):
    rng = np.random.default_rng(seed)
    stated = rng.uniform(0.01, 0.99, count)
    right = rng.random(count) < 2 * accuracy * stated
    return [made_up_row(n, right[n], float(stated[n]), **more) for n in range(count)]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def figures(path):
    return {
        (row["table"].split()[0], row["run"], row["figure"]): [
            float(row[name]) for name in ("value", "low", "high")
        ]
        for row in read_csv(path)
    }


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, file):
    """Offline. It must ask for nothing else, and raise no error."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda sent: sent.url != file.as_uri() and trouble.append(sent.url))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert trouble == []


def curves(page, title):
    plot = page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))
    return plot.locator(".plot").evaluate("plot => plot.data")


def test_one_run_in_a_browser(browser, tmp_path):
    test, steps = outcomes(0, 0.4), [outcomes(step, 0.1 * step, 20) for step in (1, 2, 3)]
    steps[1][0] |= {"weight": 0.5}
    assert main(["report", str(made_up_run(tmp_path / "run", test, steps))]) == 0

    right, stated = (np.array([row[name] for row in test]) for name in ("correct", "confidence"))
    with opened(browser, tmp_path / "run/report.html") as page:
        assert page.locator(".plot .main-svg").first.is_visible()
        [reward] = curves(page, "Reward")
        assert reward["y"] == pytest.approx([np.mean([r["reward"] for r in x]) for x in steps])
        assert curves(page, "Share flagged by ACI so far")[0]["y"] == [0.5, 0.25, 0.33333]
        [reliability] = curves(page, "Reliability")
        expected = calibration_curve(right, stated, n_bins=10)
        np.testing.assert_allclose([reliability["y"], reliability["x"]], expected, atol=1e-5)
        [risk] = curves(page, "Risk against answer rate")
        assert risk["x"][49] == 0.25
        assert risk["y"][49] == pytest.approx(1 - right[np.argsort(-stated)[:50]].mean())
        assert [bar["x"] for bar in curves(page, "Time per phase")] == [[2], [0], [3], [0], [0]]

        count = page.locator("output")
        assert (count.inner_text(), page.locator("details").count()) == ("260 of 260", 25)
        page.get_by_role("button", name="Show more").click()
        assert page.locator("details").count() == 125
        page.get_by_label("Outcome").select_option("flagged")
        assert page.locator("summary small").inner_text() == "run · Step 2"
        page.get_by_label("Outcome").select_option("right")
        page.get_by_label("Step", exact=True).select_option("Test")
        assert count.inner_text() == f"{right.sum()} of 260"
        page.get_by_label("Find").fill(f"WHY {np.flatnonzero(right)[-1]}?")
        assert count.inner_text() == "1 of 260"


def test_text_stays_text_and_a_forged_result_stays_the_policys(browser, tmp_path):
    row = made_up_row(0, True, turns=HOSTILE, answer="007", question="@SUM(1)", answers=["-1"])
    name = "=<a href=x>*a|b*<b>"
    made_up_run(tmp_path / name, [row], [[row]])
    assert main(["report", str(tmp_path / name), f"out={tmp_path}/out.html"]) == 0

    with opened(browser, tmp_path / "out.html") as page:
        parts = page.locator("details").first.locator(".part")
        assert parts.all_text_contents() == list(HOSTILE)
        authors = parts.evaluate_all("parts => parts.map(part => part.classList[1])")
        assert authors == ["policy", "tool", "policy"]
        assert page.title() == f"{name} · cas_dist"
        assert page.locator("body a, body img, body b").count() == 0
    first = read_csv(tmp_path / "out-episodes.csv")[0]
    cells = [first[column] for column in ("run", "question", "answers", "answer", "text")]
    assert cells == [f"'{text}" for text in (name, "@SUM(1)", "-1", "007", "".join(HOSTILE))]
    assert read_csv(tmp_path / "out.csv")[0]["run"] == f"'{name}"
    assert r"| =\<a href=x\>\*a\|b\*\<b\> |" in (tmp_path / "out.md").read_text()


def test_five_runs_are_overlaid_pooled_by_seed_and_paired_by_question(browser, tmp_path):
    base, good = outcomes(0, 0.2), [outcomes(seed, 0.5, shown=1) for seed in (1, 2)]
    steps, sweep = [outcomes(9, 0.3, 10)] * 2, tmp_path / "sweep"
    made_up_run(sweep / "z", base, steps)
    for seed, rows in enumerate(good):
        made_up_run(sweep / f"good,seed={seed}", rows[::-1], steps, [f"seed={seed}", "steps=2"])
    made_up_run(sweep / "half", base[:100], steps, ["aci.gamma=0.2"])
    made_up_run(sweep / "going", None, steps, ["aci.gamma=0.3"])
    for run in sweep.iterdir():  # a copy from the cache keeps its date, and must not set the order
        (run / "warm-start").mkdir()
        os.utime(run / "warm-start", (0, 0))
    assert main(["report", str(sweep)]) == 0

    found = figures(sweep / "report.csv")
    right = [np.array([row["correct"] for row in rows], float) for rows in (base, *good)]
    wilson = stats.binomtest(int(right[0].sum()), 200).proportion_ci(method="wilson")
    assert found["Test", "z", "exact_match"] == pytest.approx([right[0].mean(), *wilson])
    changes = (right[1] + right[2]) / 2 - right[0]
    paired = stats.ttest_1samp(changes, 0).confidence_interval()
    assert found["Differences", "good", "exact_match"] == pytest.approx(
        [changes.mean(), *paired], abs=0.006
    )
    assert found["Differences", "good", "tokens_per_episode"] == [-100] * 3
    assert found["Differences", "good", "coverage"][0] == pytest.approx(-67 / 200)
    assert found["Differences", "half", "ece"] == [0, 0, 0]  # only the shared questions count
    assert {name for _, name, _ in found} == {"z", "good", "half"}

    with opened(browser, sweep / "report.html") as page:
        assert len({curve["line"]["color"] for curve in curves(page, "Reward")}) == 4
        assert len(curves(page, "Reliability")) == 5
        differences = page.locator("table").last.locator("tr")
        assert [row.locator(".clear").count() > 0 for row in differences.all()[1:]] == [True, False]
        page.get_by_label("half").uncheck()
        assert len(curves(page, "Reward")) == 4


def test_a_run_that_is_being_written_and_one_of_an_earlier_release(tmp_path):
    run = made_up_run(tmp_path / "run", None, [outcomes(0, 0.3, 10)] * 2)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "rew')
    old = run / "episodes/step-000001.parquet"
    newer = ["turn_starts", "tool_calls", "passages", "confidence_asked", "data_source", "f1"]
    pq.write_table(pq.read_table(old).drop_columns(newer), old)
    made_up_run(tmp_path / "just begun", overrides=["steps=5"])
    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text()
    assert ("step 2 of 9" in page, "step 0 of 5" in page) == (True, True)
    assert len(read_csv(tmp_path / "report-episodes.csv")) == 20


def test_a_large_run_is_sampled_in_whole_groups_across_its_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "EPISODE_CHARACTERS", 100_000)
    rows = [made_up_row(n // 5, n % 2) for n in range(100)]
    main(["report", str(made_up_run(tmp_path / "run", outcomes(0, 0.3), [rows] * 60))])
    steps = [row["step"] for row in read_csv(tmp_path / "run/report-episodes.csv")]
    assert {"", "1", "60"} < {*steps} and len({*steps}) == 21
    assert {steps.count(step) % 5 for step in steps if step} == {0}
    assert 200 < len(steps) < 400


def test_noisy_curves_are_trailing_means(tmp_path):
    steps = [outcomes(step, 0.4, 5) for step in range(24)]
    [reward] = charts(read_runs([made_up_run(tmp_path / "run", None, steps)]))[0].data
    means = [np.mean([row["reward"] for row in rows]) for rows in steps]
    expected = [np.mean(means[max(0, n - 2) : n + 1]) for n in range(24)]
    assert reward["y"] == pytest.approx(expected, abs=1e-5)


def test_it_replaces_only_its_own_files(tmp_path, capsys):
    run = str(made_up_run(tmp_path / "run", outcomes(0, 0.3, 10)))
    assert [main(["report", run]), main(["report", run])] == [0, 0]
    (tmp_path / "questions.csv").write_text("mine")
    assert main(["report", run, f"out={tmp_path}/questions.html"]) == 1
    assert "questions.csv exists" in capsys.readouterr().err
    assert (tmp_path / "questions.csv").read_text() == "mine"
