"""Time and peak memory of fitting a table that is not in memory, each case in a new process.

python -m tests.benchmarks.streaming [learn|analyze] [ROWS]

``learn`` reads 20 million rows from a file. ``analyze`` takes 3 million from a file, a local Dask
cluster that loses a worker, and memory. "Shift" is the greatest difference from the first answers,
in their standard deviations, and "covered" counts the intervals that hold the table's own figure.
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import pgmbayes as pb
from tests.analysis.long_tables import customers
from tests.benchmarks.peers import heading, row
from tests.benchmarks.scale import table
from tests.benchmarks.subgroups import questions

PROGRAM = """
import re, sys, time
import pgmbayes as pb
start = time.perf_counter()
model = pb.learn(sys.argv[1], "c", bins={"x0": "auto"})
peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
print(time.perf_counter() - start, model.record.size, peak)
"""


def write(path, rows):
    """A class, 16 attributes of 4 states and 4 numbers, with a fiftieth of the cells empty."""
    opener = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
    part = pa.Table.from_pandas(table(1_000_000, 20, numbers=4, empty=0.02).round(4))
    with opener(path, part.schema) as writer:
        for _ in range(rows // len(part)):
            writer.write_table(part)


def learning(rows=20_000_000):
    heading("File", "Rows", "Size", "Seconds", "Rows a second", "Peak memory")
    for name in ["table.csv", "table.parquet"]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path, rows)
            output = subprocess.check_output([sys.executable, "-c", PROGRAM, path], text=True)
            seconds, count, kibibytes = map(float, output.split())
            size, peak = f"{path.stat().st_size / 1e6:,.0f} MB", f"{kibibytes / 1024:.0f} MiB"
            speed = f"{count / seconds:,.0f}"
            row(path.suffix, f"{count:,.0f}", size, f"{seconds:.0f}", speed, peak)


def on_cluster(path):
    """Analyse on two workers, and kill one when they have used 20 CPU seconds between them."""
    import dask.dataframe as dd
    import psutil
    from distributed import Client, LocalCluster

    def kill_one(workers):
        while sum(own.cpu_times().user for own in workers) < 20:
            time.sleep(0.5)
        workers[0].kill()

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        before = set(client.run(os.getpid).values())
        workers = list(map(psutil.Process, before))
        threading.Thread(target=kill_one, args=[workers], daemon=True).start()
        posterior = pb.analyze(dd.read_parquet(path, split_row_groups=True))
        assert set(client.run(os.getpid).values()) != before, "The table is too short to kill in."
        return posterior, max(client.run(peak).values())


def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def analysed(source, folder):
    """Print the CPU seconds of all processes, and the peak MiB of this one and of a worker."""
    warnings.simplefilter("ignore")
    path, worker = Path(folder, "table.parquet"), np.nan
    if source == "Dask":
        posterior, worker = on_cluster(path)
    else:
        table = pd.read_parquet(path) if source == "pandas" else path.with_suffix(source)
        posterior = pb.analyze(table, stream=source != "pandas" or None)
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(sum(own.ru_utime + own.ru_stime for own in used), peak(), worker)
    asked = pickle.loads(Path(folder, "questions").read_bytes())
    np.save(Path(folder, "answers"), [question.by_model(posterior) for question in asked])


def analysing(rows=3_000_000, sources=(".csv", "Dask", "pandas")):
    heading("Source", "CPU seconds", "Peak MiB", "Of a worker", "Shift", "Covered")
    frame, first = customers(rows), None
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    asked = [
        own for own, _ in questions(frame.sample(30_000, random_state=0), np.random.default_rng(0))
    ]
    own = np.array([question.outcomes(frame).mean() for question in asked])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "questions").write_bytes(pickle.dumps(asked))
        frame.to_parquet(Path(folder, "table.parquet"), row_group_size=250_000)
        pa.csv.write_csv(pa.Table.from_pandas(frame), Path(folder, "table.csv"))
        for source in sources:
            program = f"from tests.benchmarks.streaming import *; analysed({source!r}, {folder!r})"
            output = subprocess.check_output([sys.executable, "-c", program], text=True)
            mean, lower, upper = np.load(Path(folder, "answers.npy")).T
            first = mean if first is None else first
            shift = np.abs((mean - first) / (upper - lower) * 3.76).max()
            covered = f"{((lower <= own) & (own <= upper)).sum()} of {len(own)}"
            row(source, *(f"{float(x):.0f}" for x in output.split()), f"{shift:.2f}", covered)


if __name__ == "__main__":
    {"learn": learning, "analyze": analysing}[[*sys.argv, "learn"][1]](*map(int, sys.argv[2:]))
