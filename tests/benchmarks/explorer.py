"""The explorer's response to a click, and its simulated answers beside Python's.

python -m tests.benchmarks.explorer [clicks] [simulation]

Times are CPU seconds: of all of Chromium's processes, and of Python for the same answers. The last
column counts the estimates and ends that are within the stated error, of two standard errors, of
Python's, and gives the largest gap as a multiple of that error.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import sync_playwright

import pgmbayes as pb
from tests.benchmarks.peers import heading, public_data, row
from tests.explorer.agreement import pairs
from tests.explorer.browsing import Reader, launched

ALARM = {"BP": "LOW", "HRBP": "HIGH", "SAO2": "LOW", "CVP": "HIGH", "PRESS": "HIGH", "PAP": "LOW"}
TABLES = {
    "wa_churn": ("churn", [{}, {"contract": "Month-to-month", "tenure": 5}]),
    "NMES1988": (
        "visits",
        [{}, {"health": "poor", "insurance": "no", "age": 7.5}, {"visits": pb.above(30)}],
    ),
}


def chromium_seconds():
    own = [child for child in psutil.Process().children(recursive=True) if "chrom" in child.name()]
    return sum(sum(child.cpu_times()[:2]) for child in own)


def opened(browser, source, path, **options):
    source.write_explorer(path, **options)
    reader = Reader(browser.new_page()).open(f"{path.as_uri()}#view=network", (1366, 800))
    reader.wait()
    return reader


def set_up(reader, given):
    reader.page.evaluate("document.getElementById('clear').click()")
    for name, value in given.items():
        text = f"> {value.low}" if hasattr(value, "low") else value
        (reader.click if isinstance(value, str) else reader.type)(name, text)


def clicks(browser, path):
    network = pb.read_network(public_data() / "networks" / "alarm.bif")
    posterior = pb.fit(network.simulate(2000, seed=0), network.dag).conjugate()
    heading("alarm", "file, MB", "page", "Python")
    for title, source in {"as read": network, "with intervals": posterior}.items():
        reader, given, times = opened(browser, source, path), {}, []
        for name, state in ALARM.items():
            given[name], start = state, chromium_seconds()
            reader.click(name, state)
            reader.wait()
            page, start = chromium_seconds() - start, time.process_time()
            [answer.table for answer in source.marginals(given).values()]
            times.append((page, time.process_time() - start))
        row(title, f"{path.stat().st_size / 1e6:.1f}", *(f"{t:.3f}" for t in np.median(times, 0)))
        reader.page.close()


def simulation(browser, path):
    heading("table", "evidence", "file, MB", "first", "with intervals", "done", "width", "errors")
    for table, (target, scenarios) in TABLES.items():
        rows = pd.read_csv(public_data() / "populations" / f"{table}.csv.gz")
        posterior = pb.analyze(rows.sample(3000, random_state=0), target)
        reader = opened(browser, posterior, path, small_cells=True)
        for given in scenarios:
            set_up(reader, given)
            reader.page.reload()
            start, times = chromium_seconds(), []
            for words in ("Simulated", "Intervals from"):
                reader.page.locator("#status").get_by_text(words).wait_for(state="attached")
                times.append(chromium_seconds() - start)
            reader.wait()
            times.append(chromium_seconds() - start)
            names = dict.fromkeys([target, *list(posterior.schema)[2::4], "novisits"])
            gaps, widths = [], []
            for _, own, true in pairs(
                reader, posterior, given, names=names & posterior.schema.keys()
            ):
                widths.append((own["upper"] - own["lower"]) / (true.upper - true.lower))
                apart = [
                    own["value"] - true.mean,
                    own["lower"] - true.lower,
                    own["upper"] - true.upper,
                ]
                errors = 2 * np.hypot([own["error"], own["endError"], own["endError"]], true.mcse)
                gaps += list(np.abs(apart) / errors)
            low, middle, high = np.quantile(widths, [0, 0.5, 1])
            figures = [f"{x:.1f}" for x in (path.stat().st_size / 1e6, *times)]
            within = f"{sum(gap <= 1 for gap in gaps)} of {len(gaps)}, worst {max(gaps):.1f}"
            row(table, len(given), *figures, f"{middle:.2f} ({low:.2f} to {high:.2f})", within)
        reader.page.close()


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PgmBayesWarning)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = launched(playwright)
        for part in sys.argv[1:] or ["clicks", "simulation"]:
            {"clicks": clicks, "simulation": simulation}[part](browser, Path(folder, "page.html"))
