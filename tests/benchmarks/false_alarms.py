"""How often the check fails a right sampler, on NUTS draws with default settings.

    python -m tests.benchmarks.false_alarms [PARAMETERS:REPEATS ...]

Each repeat has new rows and a new seed. Counts are sparse, and there are Gaussian nodes.
"""

import sys

import numpy as np

import pgmbayes as pb
from tests.benchmarks.peers import heading, row
from tests.tables import generated, with_class

STATES = {10: [2, 0], 100: [4, 4, 3, 0, 0], 1000: [8] * 8 + [0, 0], 10_000: [20] * 13 + [0, 0]}
"""The attributes' states, which in a chain under the class give about so many parameters."""


def main(*plan):
    heading(
        "parameters", "runs", "failed", "divergences", "scores", "beyond 4", "expected beyond 4"
    )
    for step in plan or ("10:500", "100:200", "1000:20", "10000:3"):
        size, repeats = map(int, step.split(":"))
        states, failed, divergences, scores = STATES[size], 0, 0, []
        chain = [(f"x{i - 1}", f"x{i}") for i in range(1, len(states)) if size > 10]
        for seed in range(repeats):
            frame = generated(seed, states, rows=30 if size == 10 else 300)
            sampled = pb.fit(frame, with_class(frame, chain), target="c").sample(seed=seed)
            report = pb.check(sampled)
            failed, divergences = failed + (not report.passed), divergences + sampled.divergences
            scores.append(report.table.query("check == 'closed form'")["score"])
            if not report.passed:
                print(report, file=sys.stderr)
        scores = np.abs(np.concatenate(scores))
        counted = (f"{len(scores):,}", (scores > 4).sum(), f"{len(scores) * 6.33e-5:.1f}")
        row(f"{len(sampled.diagnostics):,}", repeats, failed, divergences, *counted)


if __name__ == "__main__":
    main(*sys.argv[1:])
