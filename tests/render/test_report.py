"""The terminal text, the Markdown and the page, from real traces."""

import functools
import io
import json
import lzma
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from allocsight import units
from allocsight.batch.results import Failure, Results
from allocsight.diagnose import analyze
from allocsight.diagnose.options import Options
from allocsight.diagnose.result import ApiRow, Site
from allocsight.loading import load
from allocsight.render.formats import as_html, as_markdown, as_text
from allocsight.render.json import results_json
from allocsight.render.markdown import prose
from browser import check_page, opened
from samples import NSYS_GPU
from support import DATA, allocsight, recorded

HOSTILE = "\"'><img src=x onerror=1>[bold]$a$|*b*\x1b[2J{{7*7}}"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")


@functools.cache
def diagnosis(name):
    return analyze(load(recorded(name)))


def terminal(results):
    console = Console(file=io.StringIO(), width=80)
    console.print(as_text(results, 80), soft_wrap=True)
    return " ".join(console.file.getvalue().split())


def saved(folder, *diagnoses, failures=()):
    (path := folder / "report.html").write_text(as_html(Results(diagnoses, failures)), encoding="utf-8")
    return path


EVERY_FORM = pytest.mark.parametrize("render", [terminal, as_markdown, as_html])


@pytest.fixture(scope="module")
def hostile_trace(tmp_path_factory):
    """A real trace whose kernels, ranges and file bear names that are markup somewhere."""
    path = tmp_path_factory.mktemp("hostile") / "<b>[red]$x$.sqlite"
    path.write_bytes(lzma.decompress(recorded("descriptors.slow").read_bytes()))
    with closing(sqlite3.connect(path)) as database, database:
        for column in ("shortName", "demangledName"):
            kernels = f"select {column} from CUPTI_ACTIVITY_KIND_KERNEL"
            database.execute(f"update StringIds set value = ? where id in ({kernels})", [HOSTILE + "W" * 500])
        database.execute("update NVTX_EVENTS set text = ?, textId = null", [HOSTILE])
    return path


@EVERY_FORM
def test_a_low_finding_is_not_worth_fixing(render):
    assert "Not worth fixing for speed: it would save about" in render(
        Results((diagnosis("gpu-bound.slow"),))
    )


def test_a_healthy_trace_gets_its_verdict_and_reason():
    healthy = diagnosis("graph.clean")
    assert f"{healthy.verdict} {healthy.gpu_note}" in terminal(Results((healthy,)))


@EVERY_FORM
def test_a_summary_gets_its_table_and_suspicions(render):
    unknown = dict.fromkeys(
        ("span_ns", "gpu_busy_ns", "saving_ns", "replay_error", "excerpt", "gpu", "gpu_note")
    )
    rows = (ApiRow("cudaFree", 1200, 6_000_000, None, None, None, None),)
    summary = replace(diagnosis("graph.clean"), **unknown, api=rows, findings=(), suspicions=("Many frees.",))
    text = render(Results((summary,)))
    assert all(
        part in text
        for part in ("cudaFree", "1,200", "6 ms", "5 µs", "What the totals suggest", "Many frees.")
    )
    assert "None" not in text


@EVERY_FORM
def test_without_gpu_rows_a_saving_is_a_bound(render):
    blind = replace(diagnosis("descriptors.slow"), gpu_busy_ns=None)
    (finding,), step = blind.findings, blind.step
    most = units.duration(finding.gain_high * step.untraced_ns)
    text = render(Results((blind,)))
    assert f"would save at most {most} a step ({finding.gain_high:.0%})." in text
    if render is as_html:
        assert f"at best</dt><dd>{units.duration((1 - step.gain_high) * step.untraced_ns)}" in text


@EVERY_FORM
def test_the_size_does_not_grow_with_the_findings(render):
    slow = diagnosis("descriptors.slow")
    many, more = (render(Results((replace(slow, findings=slow.findings * count),))) for count in (100, 900))
    assert len(more) < len(many) + 10


@pytest.mark.parametrize("render", [results_json, as_markdown, as_html])
@pytest.mark.parametrize("home", ["/home/ada/", "/Users/ada/", "C:\\Users\\ada\\"])
def test_no_document_names_the_user(render, home):
    slow = diagnosis("descriptors.slow")
    finding = replace(
        slow.findings[0], site=Site("step", f"{home}train.py", 3), summary=f"At {home}train.py:3."
    )
    text = render(Results((replace(slow, findings=(finding,)),)))
    assert "train.py" in text
    assert "ada/" not in text.replace("\\", "/")


def test_removing_a_wait_does_not_remove_the_hosts_work_from_the_predicted_timeline():
    options = Options(range="serial", select=("sync-in-loop",))
    excerpt = analyze(load(recorded("host-threads")), options).findings[0].excerpt
    before, after = (max(bar.end_ns for bar in bars) for bars in (excerpt.recorded, excerpt.predicted))
    assert 0.8 * before < after < before


def test_no_predicted_timeline_stands_beside_a_recorded_one_that_is_cut_off():
    excerpt = analyze(load(DATA / "probe/oom.sqlite.xz")).findings[0].excerpt
    assert excerpt.recorded
    assert not excerpt.predicted


@pytest.mark.parametrize(
    ("name", "longer"), [("pairs/late-frees.bare", True), ("recorded/descriptors.slow", False)]
)
def test_a_predicted_iteration_that_is_longer_says_why(name, longer):
    page = as_html(Results((analyze(load(DATA / f"{name}.sqlite.xz")),)))
    assert ("it may now queue behind that work" in page) == longer


def test_names_stay_text_on_the_terminal(hostile_trace):
    for command in ("analyze", "calls"):
        text = allocsight(command, hostile_trace, "--range", HOSTILE).stdout
        assert "[bold]$a$|*b*\\x1b[2J" in text
        assert "\x1b" not in text


def test_names_stay_exact_in_json(hostile_trace):
    document = json.loads(results_json(Results((analyze(load(hostile_trace)),))))
    assert document["traces"][0]["findings"][0]["range"] == HOSTILE


@pytest.mark.parametrize(
    "name",
    [HOSTILE, "# a", "- a", "1. a", "---", "a\n\n# b", "``` <b>", "![a](b) &amp;", "https://a.invalid"],
)
def test_names_stay_text_in_markdown(name):
    def structure(text):
        slow = diagnosis("descriptors.slow")
        finding = replace(slow.findings[0], summary=text, advice=text)
        rows = (ApiRow(text, 1, 1, None, None, None, None),)
        named = replace(slow, source=text, gpu=text, findings=(finding,), limits=(text,), api=rows)
        tokens = MarkdownIt("js-default", {"html": True}).parse(as_markdown(Results((named,))))
        return [part.type for token in tokens for part in token.children or [token]]

    assert structure(name) == structure("plain")


@given(st.text("`\\*_[]()<>!#&;|~-+=.:1 ab\n"))
def test_any_prose_is_only_text_and_code_in_markdown(text):
    tokens = MarkdownIt("js-default", {"html": True}).parse(prose(text))
    kinds = {part.type for token in tokens for part in token.children or [token]}
    assert kinds <= {"paragraph_open", "paragraph_close", "text", "code_inline"}


@pytest.mark.browser
def test_names_stay_text_in_the_page(hostile_trace, tmp_path):
    failure = Failure(HOSTILE, HOSTILE, 2)
    page = saved(tmp_path, analyze(load(hostile_trace)), failures=(failure,))
    assert "<img" not in page.read_text("utf-8")
    text = check_page(page)
    assert hostile_trace.name in text
    assert f"{SHOWN} was not analysed" in text
    assert text.count(SHOWN) >= 4


@pytest.mark.browser
def test_the_page_holds_the_evidence_and_fits_any_screen(tmp_path):
    names = ("descriptors.slow", "graph.clean", "host-threads", "leak.slow", "thrust-reduce.stacks")
    text = check_page(saved(tmp_path, *map(diagnosis, names)))
    finding = diagnosis("descriptors.slow").findings[0]
    expected = [
        units.duration(finding.saving_ns),
        units.duration(diagnosis("descriptors.slow").step.untraced_ns),
    ]
    expected += [
        finding.advice.replace("`", "")[:40],
        "As recorded",
        "Predicted after the fix",
        "Where an untraced step goes",
    ]
    expected += [
        "A typical step",
        "API overhead",
        "start-up",
        "Memory held",
        "99th",
        "What this trace cannot tell",
    ]
    assert [part for part in expected if part not in text] == []


@pytest.mark.browser
def test_the_page_follows_a_dark_screen(tmp_path):
    with opened(saved(tmp_path, diagnosis("descriptors.slow")), scheme="dark") as page:
        ink, paper = (
            max(map(int, re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{name}"))))
            for name in ("color", "backgroundColor")
        )
        assert paper < 64 < 192 < ink


def test_the_page_needs_no_matplotlib():
    check = (
        "import sys, allocsight.render.html, allocsight.render.formats; sys.exit('matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(
    ("fraction", "text"),
    [
        (0, "0%"),
        (0.0004, "<0.1%"),
        (0.037, "3.7%"),
        (0.92, "92%"),
        (0.996, "99.6%"),
        (0.9999, ">99.9%"),
        (1, "100%"),
    ],
)
def test_a_percentage_is_never_rounded_to_all_or_nothing(fraction, text):
    assert units.percent(fraction) == text


@EVERY_FORM
def test_a_file_without_calls_says_what_it_holds(tmp_path, render):
    (path := tmp_path / "gpu.csv").write_text(NSYS_GPU)
    assert "It lists 1 kernel, 1 copy." in render(Results((analyze(load(path)),)))


def test_json_names_no_home_folder_in_a_key():
    found = diagnosis("descriptors.slow")
    census = replace(found.census, kernels={"lambda at /home/ada/app.cu": 1})
    assert '"lambda at ~/app.cu"' in results_json(Results((replace(found, census=census),)))


def test_a_finding_marks_only_the_calls_that_its_fix_removes():
    found = diagnosis("descriptors.slow")
    (finding,) = found.findings
    first, *rest = (call for call in finding.excerpt.calls if call.rule)
    excerpt = replace(finding.excerpt, calls=(replace(first, rule="pageable-copy"), *rest))
    page = as_html(Results((replace(found, findings=(replace(finding, excerpt=excerpt),)),)))
    assert page.count('<tr class="flagged">') == len(rest) > 0
    assert "see pageable-copy" in page
