import os
import shutil

import pytest


@pytest.fixture(autouse=True)
def _train_in_process(monkeypatch):
    monkeypatch.setenv("TRADETRIAL_WORKERS", "1")


@pytest.fixture
def page():
    """A page in headless Chromium."""
    chromium = os.environ.get("TRADETRIAL_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("no chromium on PATH, and TRADETRIAL_CHROMIUM is not set")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1500, "height": 950})
        browser.close()
