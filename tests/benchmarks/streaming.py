"""Time and peak memory of learning from 20 million rows in a file, each in a new process.

python -m tests.benchmarks.streaming [ROWS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tests.benchmarks.peers import heading, row
from tests.benchmarks.scale import table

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


if __name__ == "__main__":
    heading("File", "Rows", "Size", "Seconds", "Rows a second", "Peak memory")
    for name in ["table.csv", "table.parquet"]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path, int(sys.argv[1]) if sys.argv[1:] else 20_000_000)
            output = subprocess.check_output([sys.executable, "-c", PROGRAM, path], text=True)
            seconds, rows, kibibytes = map(float, output.split())
            size, peak = f"{path.stat().st_size / 1e6:,.0f} MB", f"{kibibytes / 1024:.0f} MiB"
            row(path.suffix, f"{rows:,.0f}", size, f"{seconds:.0f}", f"{rows / seconds:,.0f}", peak)
