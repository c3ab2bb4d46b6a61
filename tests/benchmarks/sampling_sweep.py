"""Default sampling and its check on every public table.

python -m tests.benchmarks.sampling_sweep [flat | sparse | hierarchical | marginalize] [TABLE ...]
"""

import resource
import sys
import time
import warnings

import pgmbayes as pb
from tests.benchmarks.peers import heading, public_tables, row

SETTINGS = {
    "flat": (pb.Prior(), "available"),
    "sparse": (pb.Prior(equivalent_sample_size=1), "available"),
    "hierarchical": (pb.Prior(pooling="hierarchical"), "available"),
    "marginalize": (pb.Prior(), "marginalize"),
}


def main(setting="flat", *names):
    warnings.simplefilter("ignore", pb.PgmBayesWarning)
    prior, missing = SETTINGS[setting]
    heading(
        *("table", "parameters", "steps per draw", "divergences", "R-hat, 99%", "R-hat, all"),
        *("least ESS", "check", "sample, CPU s", "check, CPU s", "peak GiB so far"),
    )
    for name, frame, target, _ in public_tables():
        if names and name not in names:
            continue
        model = pb.learn(frame, target, prior=prior)
        model.sample(1, tune=1, chains=1, missing=missing)
        start = time.process_time()
        sampled = model.sample(seed=1, missing=missing)
        middle = time.process_time()
        report, found = pb.check(sampled), sampled.diagnostics
        row(
            name,
            f"{len(found):,}",
            f"{sampled.stats['n_steps'].mean():.0f}",
            sampled.divergences,
            f"{found['r_hat'].quantile(0.99):.3f}",
            f"{found['r_hat'].max():.3f}",
            f"{found[['ess_bulk', 'ess_tail']].min().min():,.0f}",
            "passed" if report.passed else "FAILED",
            f"{middle - start:.1f}",
            f"{time.process_time() - middle:.1f}",
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}",
        )
        if not report.passed:
            print(report, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
