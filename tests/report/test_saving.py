import io

import pytest
from matplotlib.figure import Figure

from klmopd_cli.errors import InputError, RunError
from tests.cli.driving import contents, full_disk
from tests.report.folders import metrics_text

FIRST = metrics_text({"kl-mopd": [0.2, 0.21, 0.22], "mopd": [0.1, 0.1, 0.1]})
SECOND = metrics_text({"kl-mopd": [0.3, 0.31, 0.35], "mopd": [0.1, 0.1, 0.1]})


@pytest.fixture(params=["html", "svg", "pdf"])
def saved(request, run, tmp_path):
    """A first report's one file, and a function that writes a second report over it."""
    options = ["--plots", tmp_path, "--plot-format", request.param]
    if request.param == "html":
        options = ["--html", tmp_path / "report.html"]
    run("-", *options, stdin=FIRST)
    (path,) = tmp_path.iterdir()
    return path, lambda: run("-", *options, stdin=SECOND)


def test_a_full_disk_leaves_the_earlier_file_whole(saved):
    path, again = saved
    before = contents(path.parent)
    with full_disk(1000), pytest.raises(RunError, match="cannot write"):
        again()
    assert contents(path.parent) == before


def test_our_own_file_is_replaced_with_or_without_the_hash_that_earlier_releases_lack(saved):
    path, again = saved
    first = path.read_bytes()
    for earlier in (first, first.partition(b"<!-- klmopd ")[0]):
        path.write_bytes(earlier)
        again()
        assert path.read_bytes() not in (first, earlier)


def test_the_users_own_file_and_an_edited_one_are_refused(saved):
    path, again = saved
    if path.suffix == ".html":
        own = b"<!doctype html>\n<title>My KL-MOPD report</title>"
    else:
        buffer = io.BytesIO()
        Figure(figsize=(4.6, 3)).savefig(buffer, format=path.suffix[1:])
        own = buffer.getvalue()
    for content in (own, path.read_bytes() + b"a remark\n%%EOF\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="would overwrite"):
            again()
        assert path.read_bytes() == content


def test_a_page_keeps_its_link_and_its_permissions(run, tmp_path):
    page, link = tmp_path / "page.html", tmp_path / "latest.html"
    page.touch(0o600)
    link.symlink_to(page)
    run("-", "--html", link, stdin=FIRST)
    assert link.is_symlink() and b"KL-MOPD report" in page.read_bytes()
    assert page.stat().st_mode & 0o777 == 0o600
