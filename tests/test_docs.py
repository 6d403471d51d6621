"""The code in the README and the manual runs, and prints what the page shows."""

import re
from pathlib import Path

import pytest

import cvxnorms as cn
from cvxnorms import __main__ as tour
from cvxnorms import datasets

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in text_of(p)], ids=lambda p: p.name
)
def test_examples(page, capsys):
    names = {}
    for code, shown in EXAMPLE.findall(text_of(page)):
        exec(code, names)
        printed = capsys.readouterr().out
        assert printed == shown or not shown


def test_links_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", text_of(p))]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_reference_renders_everything_public():
    rendered = re.findall(
        r"\.\. auto\w+:: (?:cvxnorms\.)?(\w+)", text_of(ROOT / "docs/reference.rst")
    )
    assert set(cn.__all__) <= set(rendered)


def test_the_tables_name_everything_public():
    reference = text_of(ROOT / "docs/api.md")
    public = [*cn.__all__, *cn.verify.__all__, *datasets.__all__]
    assert [name for name in public if not re.search(rf"`(\w+\.)*{name}\b", reference)] == []


def test_the_tour_recovers_what_it_plants(capsys):
    tour.main()
    printed = capsys.readouterr().out
    planted, recovered = (
        re.findall(rf"{word} \w+ +(.*)", printed) for word in ("planted", "recovered")
    )
    assert len(planted) == printed.count("  optimal:") == 3
    assert planted == recovered
