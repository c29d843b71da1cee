"""The manual cannot fall behind the code, or point at nothing."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from sentinel.core.config.settings import MasterSettings, MinionSettings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_no_page_holds_an_unfinished_merge():
    assert [page.name for page in PAGES if re.search(r"^[<=>]{7}", page.read_text(), re.M)] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


def test_every_setting_is_described():
    pages = ("reference/settings.md", "operate/multi-region.md")
    text = "".join((ROOT / "docs" / name).read_text() for name in pages)
    names = {*MasterSettings.__struct_fields__, *MinionSettings.__struct_fields__}
    assert {name for name in names if f"`{name}`" not in text} == set()


def test_the_reference_follows_the_code(tmp_path):
    def check(root):
        argv = [sys.executable, root / "packaging/reference.py", "--check"]
        return subprocess.run(argv, check=False, capture_output=True, text=True).stderr

    assert check(ROOT) == ""
    for folder in ("packaging", "docs/reference"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    page = tmp_path / "docs/reference/states.md"
    page.write_text(page.read_text().replace("file.managed", "file.mangled"))
    assert "states.md is out of date" in check(tmp_path)
