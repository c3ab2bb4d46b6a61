"""NUTS on the packed density, run by nutpie, PyMC's fast sampler.

nutpie calls a compiled PyMC model through two C functions and a pointer to its data. Here the
same two functions serve every network, and the pointer is to the packed buffer. They are handed to
nutpie's compiled core, which loads in milliseconds; the package around it imports ArviZ, which
takes many times as long as a small run. nutpie's public route, through Python functions, holds the
interpreter's lock. It gives the same draws more slowly, and serves where the core has changed.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import pyarrow
from numba import carray, types

from pgmbayes.compiling import c_function
from pgmbayes.data.schema import Array
from pgmbayes.fitting.packed.kernels import stamped
from pgmbayes.fitting.packed.packing import Packed, evaluate
from pgmbayes.fitting.sampler import RENAMED, STATISTICS, Run, statistics_in
from pgmbayes.libraries import prepare
from pgmbayes.progress import progress

NOT_FINITE = 3
"""The status that makes nutpie count a divergence and go on."""

KNOWN_SERIES = "0.16."
"""Another series might call the C functions differently, which no test at run time could see."""

_SIZE, _VECTOR = types.uint64, types.CPointer(types.float64)


@c_function(types.int64(_SIZE, _VECTOR, _VECTOR, _VECTOR, types.voidptr))
@stamped
def _log_density(size: int, z: Any, gradient: Any, density: Any, model: Any) -> int:
    buffer = carray(model, carray(model, 1, np.int64)[0], np.uint8)
    density[0], found, _ = evaluate(buffer, carray(z, size))
    total = density[0]
    for i in range(len(found)):
        gradient[i] = found[i]
        total += found[i]
    return 0 if np.isfinite(total) else NOT_FINITE


@c_function(types.int64(_SIZE, _SIZE, _VECTOR, _VECTOR, types.voidptr))
@stamped
def _parameters(size: int, parameters: int, z: Any, theta: Any, model: Any) -> int:
    buffer = carray(model, carray(model, 1, np.int64)[0], np.uint8)
    found = evaluate(buffer, carray(z, size))[2]
    for i in range(parameters):
        theta[i] = found[i]
    return 0


def _start(packed: Packed, seed: int) -> Array:
    return np.random.default_rng(seed).uniform(-2, 2, packed.size)


@cache
def _core() -> Any:
    """Load nutpie's extension module by itself. Importing nutpie later gives the same classes."""
    package: Any = find_spec("nutpie")
    spec: Any = PathFinder.find_spec("nutpie._lib", package.submodule_search_locations)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _settings(run: Run) -> dict[str, Any]:
    """Return a run's settings under the names that nutpie's core gives them."""
    sizes = {"num_tune": run.tune, "num_draws": run.draws, "num_chains": run.chains}
    return sizes | {"target_accept": run.target_accept, "maxdepth": run.max_treedepth}


def _started(packed: Packed, run: Run, report: Callable[[str], None]) -> Any:
    """Start the chains in nutpie's core. It calls ``report`` with the number of finished draws."""
    core, buffer, sizes = _core(), packed.buffer.ctypes.data, {"parameter": packed.parameters}
    model = core.PyMcModel(
        density=core.LogpFunc(_log_density.address, buffer, packed),
        expand=core.ExpandFunc(packed.size, packed.parameters, _parameters.address, buffer, packed),
        variables=core.PyVariable.new_variables(
            ["theta"], ["float64"], [(packed.parameters,)], sizes, {"theta": ["parameter"]}
        ),
        dim=packed.size,
        dim_sizes=sizes,
        coords={},
        init_func=partial(_start, packed),
        transform_adapter=None,
    )
    settings, cores = core.PyNutsSettings.Diag(run.seed), run.at_once
    for name, value in _settings(run).items():
        setattr(settings, name, value)
    shown = core.ProgressType.none()
    if run.progressbar:
        shown = core.ProgressType.template_callback(
            100, "{{ total_finished_draws }}", cores, report
        )
    start, options = core.PySampler.from_pymc, {"store": core.PyStorage.arrow()}
    if "extra_callback" in inspect.signature(start).parameters:
        options |= {"extra_callback": None, "extra_callback_rate": 100}
    return start(settings, cores, model, shown, **options)


def _public(packed: Packed) -> Any:
    prepare()
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        packed.size,
        lambda: lambda z: packed.evaluate(z)[:2],
        lambda *seeds: lambda z: {"theta": packed.evaluate(z)[2]},
        [np.dtype(float)],
        [(packed.parameters,)],
        ["theta"],
        make_initial_point_fn=partial(_start, packed),
    )


def run_nutpie(packed: Packed, run: Run) -> tuple[Array, dict[str, Array]]:
    """Return ``theta`` as ``(chains, draws, parameters)``, and statistics as ``(chains, draws)``.

    Chains run in threads, and each has its own random stream, so ``cores`` changes no draw.
    """
    with progress("Sampling", run.chains * (run.tune + run.draws), run.progressbar) as advance:
        batches = _in_core(packed, run, advance)
    if batches is None:
        posterior, found = run_compiled(_public(packed), run)
        return posterior["theta"].values, found
    draws, stats = batches
    theta = _column(draws, "theta", run).reshape(run.chains, run.draws, packed.parameters)
    return theta, {name: _column(stats, RENAMED.get(name, name), run) for name in STATISTICS}


def _in_core(packed: Packed, run: Run, advance: Callable[[float], None]) -> Any:
    """Return the Arrow batches of the draws and the statistics, or None if the core has changed."""
    done = 0

    def report(finished: str) -> None:
        nonlocal done
        advance(int(finished) - done)
        done = int(finished)

    if not version("nutpie").startswith(KNOWN_SERIES):
        return None
    try:
        running = _started(packed, run, report)
    except (AttributeError, ImportError, TypeError, ValueError):
        return None
    try:
        running.wait(None)
    except KeyboardInterrupt:
        running.abort()
        raise
    return running.take_results().get_arrow_trace()


def run_compiled(compiled: Any, run: Run) -> tuple[Any, dict[str, Array]]:
    """Return the posterior group and the statistics of any model that nutpie has compiled."""
    import nutpie

    from pgmbayes.posterior.inference_data import groups_of

    options = {name.removeprefix("num_"): value for name, value in _settings(run).items()}
    options |= {"cores": run.at_once, "seed": run.seed, "progress_bar": run.progressbar}
    # A blocking call would answer Ctrl-C by returning unfinished chains.
    running: Any = nutpie.sample(compiled, save_warmup=False, blocking=False, **options)
    try:
        groups = groups_of(running.wait())
    except KeyboardInterrupt:
        running.cancel()
        raise
    return groups["posterior"], statistics_in(groups["sample_stats"])


def _column(chains: Sequence[Any], name: str, run: Run) -> Array:
    """One column of each chain's Arrow batch, without the tuning steps: ``(chains, numbers)``."""
    kept = [pyarrow.array(chain.column(name))[int(run.tune) :] for chain in chains]
    return np.stack([column.flatten() if name == "theta" else column for column in kept])
