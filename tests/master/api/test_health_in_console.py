"""The API and the console show each health problem."""

import pytest
from playwright.sync_api import expect

from support.api import API, URL
from support.browser import console_page


@pytest.mark.backend("sqlite")
def test_the_overview_names_the_file_as_text(site, machine):
    path = site.rule("name: <b>r</b>\nmatch: [", "<i>.yaml")
    site.start_master(api=API)
    with console_page(URL) as page:
        page.goto(site.json("console")["url"])
        expect(page.get_by_text(f"master: {path}:3: not valid YAML")).to_be_visible()
