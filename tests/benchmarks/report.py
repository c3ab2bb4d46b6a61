"""The CPU seconds of a report in a fresh process, against an earlier version in the same run.

python tests/benchmarks/report.py FOLDER [RUNS]

FOLDER holds the earlier version's ``pgmbayes`` package. In Python, the time is that of
``write_report`` with both checks and its imports. For the command line it is the whole process of
``pgmbayes show MODEL --report FILE``. The tables come from ``PGMBAYES_TEST_DATA``.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parents[2]
TABLES = [
    (20, "tables/penguins.csv", "species"),
    (5000, "populations/CPS1988.csv.gz", "parttime"),
    (3000, "populations/NMES1988.csv.gz", "health"),
    (3000, "populations/NMES1988.csv.gz", "visits"),
]
FITS = {"ABN": "pb.learn(table, target).posterior()", "analysis": "pb.analyze(table, target)"}
PROGRAM = """
import os, time, pandas as pd, pgmbayes as pb

table = pd.read_csv(os.path.join(os.environ["PGMBAYES_TEST_DATA"], {file!r}))
table, target = table.sample({rows}, random_state=0), {target!r}
posterior = {fit}
start = time.process_time()
posterior.write_report("report.html")
print(time.process_time() - start)
posterior.save("model.pgmb", rows=True)
"""


def seconds(package, folder, program):
    """Return the CPU seconds of a report in Python, and of the command."""
    environment = os.environ | {"PYTHONPATH": str(package), "PYTHONDONTWRITEBYTECODE": ""}

    def run(*arguments):
        command = [sys.executable, "-W", "ignore", *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)

    in_python, before = float(run("-c", program).stdout), sum(os.times()[2:4])
    run("-m", "pgmbayes", "show", "model.pgmb", "--report", "report.html")
    return in_python, sum(os.times()[2:4]) - before


def main(earlier, runs=3):
    with tempfile.TemporaryDirectory() as folder:
        for rows, file, target in TABLES:
            for name, fit in FITS.items():
                if (name, target) == ("ABN", "visits"):
                    continue  # An ABN's target is a class.
                program = PROGRAM.format(file=file, rows=rows, target=target, fit=fit)
                found = [
                    [seconds(side, folder, program) for side in (earlier, HERE)]
                    for _ in range(runs)
                ]
                for place, route in enumerate(("Python", "command")):
                    before, now = (min(run[side][place] for run in found) for side in (0, 1))
                    figures = f"{before:.2f} s before, {now:.2f} s now, {before / now:.1f} times"
                    print(f"{name}, {rows:,} rows, {target}, {route}: {figures}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
