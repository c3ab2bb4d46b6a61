"""The check of a saved posterior's draws."""

from argparse import Namespace

from pgmbayes.checks.verdict import check
from pgmbayes.cli import documents, job
from pgmbayes.cli.opening import opened
from pgmbayes.cli.output import as_json
from pgmbayes.errors import PgmBayesError
from pgmbayes.posterior.sampled import SampledPosterior


def run(options: Namespace) -> int:
    posterior = opened(options.model)
    if not isinstance(posterior, SampledPosterior):
        raise PgmBayesError(
            f"{options.model} holds no sampled draws, so there is nothing to check. "
            "They come from the fit command without --closed-form."
        )
    report = check(posterior)
    print(as_json(documents.of_check(report)) if options.json else report)
    return job.status(report)
