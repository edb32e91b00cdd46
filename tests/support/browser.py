"""Headless Chromium, from PATH. Playwright never downloads a browser of its own here."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import require

_FEATURES_OFF = (
    # Playwright's own choices, which a second list would replace.
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,PaintHolding,OptimizationHints,"
    "AvoidCorsURLLoaderRestartOnRedirect,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch,"
    # Processes and frames made ahead of need, which take a third of the tests' CPU.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,SpareRendererForSitePerProcess,"
    "RenderDocument"
)
FLAGS = [
    f"--disable-features={_FEATURES_OFF}",
    "--disable-software-rasterizer",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def tab(browser, **settings):
    """In a profile of its own. A script that throws, or anything the CSP blocks, fails the test."""
    faults = []
    with browser.new_context(**settings) as profile:
        profile.set_default_timeout(30_000)
        page = profile.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console",
            lambda said: "Content Security Policy" in said.text and faults.append(said.text),
        )
        yield page
    assert not faults
