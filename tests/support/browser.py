"""Chromium on the test's machine, watched for errors and for requests that leave."""

import os
from contextlib import contextmanager
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from support.programs import program

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 700}


@contextmanager
def console_page(url):
    """Yields a Playwright page. The test fails on a script error, a dialog, or a request to
    anywhere but `url`."""
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-gpu"]
        )
        page, faults = browser.new_page(viewport=WIDE, locale="en-GB"), []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda each: url not in each.url and faults.append(each.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
        assert not faults


def go(page, route, heading):
    """Opens a page of the console, and waits for its heading."""
    page.evaluate("route => { location.hash = `#/${route}`; }", route)
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)


def inspect(page, name):
    """Checks a page's accessibility and width, narrow and dark and then wide and light. With
    SCREENSHOTS set, pictures of both are saved there."""
    page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
    for size, scheme in ((NARROW, "dark"), (WIDE, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)
        found = Axe().run(page)
        assert not found.violations_count, f"{name}: {found.generate_report()}"
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
