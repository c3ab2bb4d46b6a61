"""Reading HTML as a parser does, and as a browser does."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# The report allows no script of its own, so it is measured from a page around it.
FRAME = """<!doctype html><meta charset="utf-8">
<iframe width="1000" height="800" srcdoc="PAGE"></iframe><pre></pre>
<script>onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(fold => fold.open = true);
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: [...new Set(all("body *").map(element => element.localName))],
    headings: all("h2").map(heading => heading.textContent),
    pictures: all("img").map(img => img.naturalWidth / img.clientWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scrolled: all(".scroll").filter(box => box.scrollWidth > box.clientWidth).length,
  });
}</script>"""


class Parsed(HTMLParser):
    """A page's tags, its text, and the cells of each row of its tables."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.rows, self._open = [], "", [], None
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._open = tag
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.text += data * (self._open != "style")
        if self._open in ("td", "th", "small"):
            self.rows[-1].append(data)


def in_browser(report, folder):
    """What Chromium makes of a report."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    frame = folder / "frame.html"
    frame.write_text(FRAME.replace("PAGE", html.escape(report.read_text("utf-8"))), "utf-8")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    dom = subprocess.run([*command, frame.as_uri()], capture_output=True, check=True, timeout=180)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.stdout.decode(), re.S)[1]))
