"""Render the README's screenshot of the warehouse report's map. Requires Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import nodesim

SCREENSHOT_FILE = Path(__file__).parents[1] / "docs" / "warehouse.png"


def render_screenshot() -> None:
    result = nodesim.run("warehouse")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 980, "height": 1100})
        page.goto(result.report().as_uri())
        page.locator(".plot").first.screenshot(path=SCREENSHOT_FILE)


if __name__ == "__main__":
    render_screenshot()
