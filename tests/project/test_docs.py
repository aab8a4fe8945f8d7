"""The manual's examples run, and its links lead somewhere."""

import re
import sys

import pytest

import netfmt
from tests.support.frameworks import ROOT, Framework, examples
from tests.support.lenet import lenet

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, request):
    code = examples(page)
    netfmt.save(tmp_path / "lenet.nnp", lenet())
    needs_mxnet = re.search(r"^(import|from) mxnet", code, re.MULTILINE)
    interpreter = request.getfixturevalue("mxnet") if needs_mxnet else Framework(sys.executable)
    interpreter.run(code, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
