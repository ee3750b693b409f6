import csv
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import rlrobot
from rlrobot.core.storage import write_csv
from rlrobot.reporting.groups import RunGroup

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE_FLAGS += ["--disable-quic", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
MARKUP_NAME = "<b>=1+1"


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_page_loads_offline_at_any_width(tmp_path):
    run = shutil.copytree(rlrobot.Run("pretrained:quadruped-flat"), tmp_path / MARKUP_NAME)
    path = rlrobot.report(run, ["flat", "gap"], episodes=2, out="page.html")
    shutil.rmtree(run)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_FLAGS)
        page, requests, console_errors = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_errors.append(message.text))
        page.on("pageerror", console_errors.append)
        page.goto(path.absolute().as_uri())
        page.wait_for_function("() => document.querySelector('video').readyState >= 2")

        assert page.inner_text("h1") == MARKUP_NAME and page.locator("b").count() == 0
        assert page.eval_on_selector(
            "video", "video => [video.videoWidth, video.duration > 5]"
        ) == [560, True]
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        assert len(widths) > 15 and min(widths) > 0
        titles = page.locator("figcaption").all_inner_texts()
        assert {"gap", "Training return", "Velocity tracking", "foot_slip"} <= set(titles)
        assert "No periodic evaluation was logged" in page.inner_text("body")
        assert "gap m" in page.locator("table").nth(1).inner_text()
        page.click("summary")
        assert "learning_rate" in page.inner_text("details")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
    assert console_errors == []
    assert [url for url in requests if not url.startswith("data:")] == [path.absolute().as_uri()]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_tables_with_long_labels_are_not_cut_off(tiny_for, monkeypatch, no_plot_images):
    run = rlrobot.train("Door-v0", "sarsa", steps=8, set=tiny_for("sarsa"))
    (run.path / "progress.csv").unlink()
    labels = [f"{MARKUP_NAME} {index} {'x' * 120}" for index in range(8)]
    monkeypatch.setattr(
        "rlrobot.reporting.report.group_runs",
        lambda entries: {"Door": [RunGroup(label, entries) for label in labels]},
    )
    path = rlrobot.report(run, "mass", episodes=1, clips=False, out="page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_FLAGS)
        page = browser.new_page()
        page.goto(path.absolute().as_uri())
        assert f"#8 {labels[7]}" in page.inner_text(".summary") and not page.locator("b").count()
        headings = " ".join(page.locator(".limits th").all_inner_texts())
        assert re.findall(r"#(\d)", headings) == list("12345678")
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            right_edges = page.eval_on_selector_all(
                "table:not(details *) :is(td, th)",
                "all => all.map(cell => cell.getBoundingClientRect().right)",
            )
            assert len(right_edges) > 100 and max(right_edges) <= width
        browser.close()


def test_runs_that_differ_only_in_seed_are_grouped(tiny_for, capsys, no_plot_images):
    runs = [
        rlrobot.train("Door-v0", agent, steps=40, seed=seed, set=tiny_for(agent) | changes)
        for agent, changes in [("sarsa", {}), ("sac", {}), ("sac", {"discount": 0.5})]
        for seed in (0, 1)
    ]
    text = rlrobot.report(runs, "mass", episodes=2, clips=False, out="a.html").read_text()
    rows = re.findall(r"&nbsp;([^<]*)</td>\s*<td>([\d, ]+)</td>", text)
    assert rows == [
        ("sarsa", "0, 1"),
        ("sac, discount=0.95", "0, 1"),
        ("sac, discount=0.5", "0, 1"),
    ]
    assert "Too few seeds: with 2" in text and text.count(" beats ") == 3

    capsys.readouterr()
    assert rlrobot.report(runs, "mass", episodes=2, clips=False, out="b.html").read_text() == text
    assert "Evaluating" not in capsys.readouterr().err


def test_functions_and_onnx_files_are_reported_beside_runs(tiny, no_plot_images):
    def push_right(observations):
        return np.ones((len(observations), 1))

    run = rlrobot.train("CartBalance-v0", steps=8, set=tiny)
    policies = {MARKUP_NAME: [push_right, rlrobot.export(run, "p.onnx")], "ours": run}
    arguments = {"episodes": 2, "clips": False, "out": "a.html", "set": "friction=2"}
    page = rlrobot.report(policies, "mass", env="CartBalance-v0", **arguments).read_text()
    rows = re.findall(r"&nbsp;([^<]*)</td>\s*<td>([^<]+)</td>\s*<td>(unknown|8)<", page)
    assert rows == [("&lt;b&gt;=1+1", "2 policies", "unknown"), ("ours", "0", "8")]
    assert page.count("<em>out_of_bounds</em>") == 4 and "out_of_bounds 2</td>" in page
    assert page.count("Off the standard course, with friction=2.") == 2


def test_sparse_log_columns_are_accepted(tiny_for, no_plot_images):
    run = rlrobot.train("Door-v0", "sarsa", steps=8, set=tiny_for("sarsa"))
    (run.path / "progress.csv").write_text(
        "steps,seconds,return,success_rate,steps_per_s,eval/steps,eval/return,eval/success_rate,"
        "learning/actor_loss,learning/learning_rate\n"
        "4,0.1,,,40,,,,,0.001\n"
        "8,0.2,1.5,0.5,40,8,2.5,,-1,0.001\n"
    )
    page = rlrobot.report(run, "mass:2", episodes=1, clips=False, out="a.html").read_text()
    titles = re.findall("<figcaption>(.*?)</figcaption>", page)
    assert titles == [
        "Training return",
        "Evaluation return",
        "Training return against seconds",
    ]
    assert "falls as domain randomization grows" in page and "No periodic evaluation" not in page


def test_report_without_opengl_omits_clips_and_logs_install_command(walker_run, tmp_path):
    shutil.copytree(walker_run, tmp_path / "run")
    program = (
        "import sys; sys.modules['OpenGL'] = sys.modules['glfw'] = None\n"
        "import rlrobot; rlrobot.report('run', ['flat', 'rough'], episodes=1, out='a.html')"
    )
    process = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert process.stderr.count("apt-get install libegl1") == 1
    text = (tmp_path / "a.html").read_text()
    assert "<video" not in text and "Limits" in text


def test_csv_escapes_spreadsheet_formulas(tmp_path):
    texts = ["=1+1", " @SUM(1)", "-2+3", "+x", "\t=1", MARKUP_NAME, 'a,"b"\n']
    write_csv(tmp_path / "a.csv", [{"=name": text, "number": -1.5} for text in texts])
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["'=name", "number"] and {row[1] for row in rows[1:]} == {"-1.5"}
    assert [row[0] for row in rows[1:]] == [f"'{text}" for text in texts[:5]] + texts[5:]
