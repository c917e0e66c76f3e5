"""A report as Markdown, LaTeX or HTML. In each, a user's text stays text."""

import html
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import chain

from klmopd_cli.report.document import LABEL_WIDTH, Best, Block, Heading, TextTable, Verdict
from klmopd_cli.text import printable

LATEX_WIDTH = 82  # characters of small type across an article's text block
LATEX_WORD = 24  # a longer word may break across lines
LATEX_SYMBOLS = {
    **{c: "\\" + c for c in "#$%&_{}"},
    **{c: f"${c}$" for c in "<>|"},
    **{c: f"{{{c}}}" for c in "[]*`"},  # these would act on a line break or form a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "↓": r"$\downarrow$",
}
# Those, and whatever else pdfLaTeX cannot set without packages.
LATEX_SPECIAL = re.compile(rf"[{re.escape(''.join(LATEX_SYMBOLS))}]|[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")


def to_markdown(blocks: list[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def to_latex(blocks: list[Block]) -> str:
    """A fragment that needs no packages. Tables float, so each caption repeats its heading."""
    pieces, about = [], ""
    for block in blocks:
        match block:
            case Heading():
                about = f" ({block.title}: {block.context})"
                title, context = _tex_prose(block.title), _tex_prose(block.context)
                pieces.append(_ragged(rf"\paragraph{{{title}}} {context}."))
            case TextTable():
                for part in block.split(LATEX_WIDTH):
                    # A table with a key spans the experiments, and belongs to no heading.
                    caption = f"{part.title}{'' if block.key else about}. {block.caption}"
                    pieces.append("\n".join(_latex_table(part, caption)))
            case Verdict():
                pieces.append(_ragged(rf"\textbf{{{_tex_prose(block.text)}}}"))
            case str():
                pieces.append(_ragged(_tex_prose(block)))
    return "\n\n".join(pieces) + "\n"


def to_html(block: Block) -> str:
    match block:
        case Heading():
            return element("h2", block.title) + element("p", block.context, "context")
        case TextTable():

            def row(cells: list[str], tag: str) -> str:
                parts = [
                    element(tag, cell, _css(cell, i < block.labels)) for i, cell in enumerate(cells)
                ]
                return f"<tr>{''.join(parts)}</tr>"

            body = "".join(
                f"<tbody>{''.join(row(cells, 'td') for cells in group)}</tbody>"
                for group in block.groups
            )
            return (
                f'{element("h4", block.title)}<div class="scroll" tabindex="0"><table>'
                f"<thead>{row(block.header, 'th')}</thead>{body}</table></div>"
                f"{element('p', block.caption, 'caption')}"
            )
        case Verdict():
            return element("p", block.text, f"verdict {block.outcome}")
    return element("p", block, "note")


def element(tag: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{html.escape(printable(text))}</{tag}>"


def _css(cell: str, is_label: bool) -> str:
    if is_label:
        return "label long" if len(cell) > LABEL_WIDTH else "label"
    return "best" if isinstance(cell, Best) else ""


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"## {_md(block.title)}\n\nData and model: {_md(block.context)}."
        case TextTable():
            sides = [":--" if i < block.labels else "--:" for i in range(len(block.header))]
            rows = [_cells(row, _md, "**%s**") for row in (block.header, *chain(*block.groups))]
            lines = [f"| {' | '.join(row)} |" for row in (rows[0], sides, *rows[1:])]
            return "\n".join([f"### {_md(block.title)}", "", *lines, "", _md(block.caption)])
        case Verdict():
            return f"**{_md(block.text)}**"
    return _md(block)


def _ragged(latex: str) -> str:
    """Names do not hyphenate, so a justified line of them would run into the margin."""
    return rf"{{\raggedright {latex}\par}}"


def _latex_table(table: TextTable, caption: str) -> Iterator[str]:
    labels = [
        "l" if width < LABEL_WIDTH else f"p{{{width / 2}em}}"  # a character is about half an em
        for width in table.widths()[: table.labels]
    ]
    columns = "".join(labels) + "r" * (len(table.header) - table.labels)
    yield r"\begin{table}[htbp]"
    yield r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"
    yield rf"\caption{{{_tex_prose(caption)}}}\smallskip"
    if table.key:
        yield rf"\label{{{table.key}}}"
    yield rf"\begin{{tabular}}{{{columns}}}"
    yield r"\hline"
    # Headers take two lines, as on the terminal, so that they are no wider than their figures.
    upper, _, lower = zip(*(name.rpartition(" ") for name in table.header), strict=True)
    for group in ([list(line) for line in (upper, lower) if any(line)], *table.groups):
        for row in group:
            yield " & ".join(_cells(row, _tex_prose, r"\textbf{%s}")) + r" \\"
        yield r"\hline"
    yield r"\end{tabular}"
    yield r"\end{table}"


def _cells(row: list[str], escape: Callable[[str], str], bold: str) -> list[str]:
    return [bold % escape(cell) if isinstance(cell, Best) else escape(cell) for cell in row]


def _md(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))


def _tex_prose(text: str) -> str:
    """Running text, in which a line may break inside a long name."""
    words = printable(text).split(" ")
    wrapped = (textwrap.wrap(word, LATEX_WORD) for word in words)
    return " ".join(r"\allowbreak{}".join(map(_tex, parts)) for parts in wrapped)


def _tex(text: str) -> str:
    def spelt(found: re.Match[str]) -> str:
        return LATEX_SYMBOLS.get(found[0], f"(U+{ord(found[0]):04X})")

    escaped = LATEX_SPECIAL.sub(spelt, printable(text)).replace("--", "-{}-")
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", escaped)
