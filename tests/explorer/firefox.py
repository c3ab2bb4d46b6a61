"""Firefox, driven through Marionette. It opens local files, and is kept off the network."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "browser.newtabpage.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
}
"""Marionette's own preferences turn off updates, telemetry and the checks of the connection."""

QUICK = {"dom.ipc.processPrelaunch.enabled": False, "ui.prefersReducedMotion": 1}


@contextmanager
def firefox(folder):
    """Yield a ``Marionette`` session, whose profile and log are kept in ``folder``."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Firefox is not on the PATH")
    browser = Marionette(
        port=0,
        app="fxdesktop",
        bin=path,
        headless=True,
        prefs=OFFLINE | QUICK,
        workspace=str(folder),
        gecko_log=str(folder),
    )
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


def estimates(browser):
    """Wait for the explorer's last answer, and return each card's estimates by its name."""
    Wait(browser, timeout=120, interval=0.2).until(
        lambda _: browser.find_elements(By.CSS_SELECTOR, "main[aria-busy=false]")
    )
    found = browser.execute_script(
        """return [...document.querySelectorAll(".card")].map(card => [card.dataset.name,
            [...card.querySelectorAll(".row")].map(row => row.dataset.estimate)])"""
    )
    return {name: [json.loads(row) for row in rows] for name, rows in found}
