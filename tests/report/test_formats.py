import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from klmopd_cli.cli.output import Format, say, write_rows
from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.costs import cost_table
from klmopd_cli.report.document import TextTable
from klmopd_cli.report.reading.paths import read_experiment
from klmopd_cli.report.render.markup import to_latex, to_markdown
from tests.report.folders import metrics_text, write_full

SCORES = {"kl-mopd": [0.2, 0.21, 0.22], "mopd": [0.1, 0.1, 0.1]}
ODD_NAMES = ("_<b>x</b>", "[bold]$\\x$ \x1b[2J")


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd") / "=1+1"
    return write_full(folder, arms=["kl-mopd", "mopd", *ODD_NAMES], objectives=("../x", "a_b%"))


def test_markdown_and_latex_mark_the_best_and_the_detectable(run):
    markdown = run("-", "--format", "markdown", stdin=metrics_text(SCORES)).stdout
    assert "| kl-mopd | **↑0.2100 ± 0.0100** |\n| mopd | 0.1000 ± 0.0000 |" in markdown
    latex = run("-", "--format", "latex", stdin=metrics_text(SCORES)).stdout
    assert r"kl-mopd & \textbf{$\uparrow$0.2100 $\pm$ 0.0100} \\" in latex


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("ab\\`*_[]()<>|&~$#%^{}!;-"), min_size=1, max_size=12))
def test_any_name_stays_one_cell_of_text(name):
    blocks = [TextTable("Scores", ["arm", "value"], [[[name, "1"]]])]
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(blocks))
    assert [html.unescape(c) for c in re.findall(r"<td[^>]*>([^<]*)</td>", page)] == [name, "1"]
    (row,) = (line for line in to_latex(blocks).splitlines() if line.endswith(r" & 1 \\"))
    escapes = r"\\text[a-z]+\{\}|\\[#$%&_{}]|\$[<>|]\$|\{[][*`]?\}"
    assert not re.search(r"[][\\#$%&_{}^~*]", re.sub(escapes, "", row.removesuffix(r" & 1 \\")))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_fits_the_page(run, tmp_path):
    long_name = "a_loss_with_a_long_file_name_and_then_some_more.py:calibrated_reverse_kl@1a2b3c4d"
    folder = write_full(tmp_path / "shop", arms=["kl-mopd", "mopd", long_name, *ODD_NAMES])
    latex = run(folder, "--format", "latex").stdout
    paper = r"\documentclass{article}\begin{document}" + latex + r"\end{document}"
    (tmp_path / "paper.tex").write_text(paper, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert latex.count(r"\begin{table}") >= 3 and "Calibrated or equal weights?" in latex
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_odd_names_stay_text_on_the_terminal_and_in_a_spreadsheet(run, odd):
    table = run(odd, "--format", "table").stdout
    assert r"[bold]$\x$ \x1b[2J" in table and "\x1b" not in table
    assert all(line.startswith("'=1+1,") for line in run(odd).stdout.splitlines()[1:])


def test_the_page_is_self_contained_complete_and_shows_names_as_text(run, odd, tmp_path):
    run(odd, "--html", tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"https?:|<script|<link|src=|\x1b|<b>x", page)
    assert ">_&lt;b&gt;x&lt;/b&gt;</text>" in page and r">[bold]$\x$ \x1b[2J</text>" in page
    for title in (
        "Differences in joint Recall@20",
        "a_b% against ../x",
        "Calibration weights by position",
        "KL to the a_b% teacher",
        "Recall by ID position",
    ):
        assert f'aria-label="{title}"' in page
    assert "model.copy_history" in page and "klmopd ablate" in page
    assert all(text in page for text in ("by slice", "Teachers against initial", "own training"))


def test_plots_are_saved_inside_the_folder_whatever_the_name(run, tmp_path):
    text = metrics_text(SCORES, name=r"../$\x$")
    run("-", "--plots", tmp_path / "plots", stdin=text)
    run("-", "--plots", tmp_path / "plots", "--plot-format", "svg", stdin=text)
    pdf, svg = sorted(tmp_path.rglob("*differences*"))
    assert pdf.parent == tmp_path / "plots" and pdf.read_bytes().startswith(b"%PDF")
    assert "kl-mopd" in "".join(ElementTree.parse(svg).getroot().itertext())


def test_the_page_never_replaces_a_data_file_and_a_bad_path_is_named(run, tmp_path):
    saved = tmp_path / "saved.csv"
    saved.write_text(metrics_text({"mopd": [0.1]}))
    with pytest.raises(InputError, match="would overwrite"):
        run(saved, "--html", saved)
    with pytest.raises(InputError, match="Cannot write"):
        run(saved, "--html", saved / "page.html")


def test_a_method_is_charged_for_the_stages_it_needs(full):
    table = cost_table(View(read_experiment(full)))
    totals = {row[0]: float(row[table.header.index("total")]) for row in table.groups[0]}
    shared = 2 + 2 + 20
    assert totals["kl-mopd"] == shared + 3 * 3 + 2 + 5
    assert totals["mopd"] == shared + 3 * 3 + 5
    assert (totals["joint-sft"], totals["teacher-click"]) == (shared + 5, shared + 3)
    assert totals["recent"] == 7


def test_rows_are_written_exactly_and_shown_as_text(capsys):
    frame = pd.DataFrame(
        {"item": ["007", "[bold]\x1b:cat:"], "score": [0.1 + 0.2, None], "k": [1, 2]}
    )
    write_rows(frame, Format.csv)
    assert (
        capsys.readouterr().out == "item,score,k\n007,0.30000000000000004,1\n[bold]\x1b:cat:,,2\n"
    )
    write_rows(frame, Format.json)
    first, second = json.loads(capsys.readouterr().out)
    assert first == {"item": "007", "score": 0.1 + 0.2, "k": 1} and second["score"] is None
    write_rows(frame, Format.table)
    say("[bold]\x1b:cat:")
    assert all(r"[bold]\x1b:cat:" in stream for stream in capsys.readouterr())
