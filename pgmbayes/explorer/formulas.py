"""The library's own formulas as JavaScript, so that the script need not repeat them.

NumPy code is run once on symbols, and each operation on them is written down as a call of the
function of that name in ``script/families/formulas.js``. Whatever depends on a regression's
parameters alone is computed as usual, and goes into the page as a number for each draw.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pgmbayes.data.schema import Array, Discrete


def source_file(path: str) -> str:
    return files(__package__).joinpath(path).read_text(encoding="utf-8")


_IN_MATH = "ceil cos cosh exp expm1 floor hypot log log10 log1p log2 sign sin sinh sqrt tan tanh"
_WRITTEN = re.findall(r"(?m)^  (\w+): ", source_file("script/families/formulas.js"))
FUNCTIONS = frozenset([*_IN_MATH.split(), *_WRITTEN])
"""The functions of NumPy and SciPy that the script has, in JavaScript's ``Math`` or of its own."""

_OVER_DRAWS = "(x,predictors,constants,n,out)=>{for(let d=0;d<n;d++){"


@dataclass(frozen=True)
class Formula:
    """The source of a JavaScript function."""

    source: str


class Lookup(np.ndarray):
    """An array that a symbol may index."""

    def __getitem__(self, at: Any) -> Any:
        return at.within("take", self) if isinstance(at, _Symbols) else super().__getitem__(at)


@dataclass
class _Program:
    """``steps`` and ``tables`` name calls and arrays. ``constants`` differ between draws."""

    constants: list[Array] = field(default_factory=list)
    steps: dict[str, str] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)

    def step(self, function: str, *arguments: str) -> str:
        return self.steps.setdefault(f"np.{function}({','.join(arguments)})", f"v{len(self.steps)}")

    def names(self, operand: Any) -> Array:
        """Return the expression for each entry of an array whose last axis is of draws."""
        if isinstance(operand, _Symbols):
            return operand.names
        if isinstance(operand, tuple | list):
            return np.stack([*map(self.names, operand)])
        numbers = np.atleast_1d(np.asarray(operand, float))
        found = [self._constant(row) for row in numbers.reshape(-1, numbers.shape[-1])]
        return np.array(found, object).reshape(*numbers.shape[:-1], 1)

    def _constant(self, by_draw: Array) -> str:
        if (by_draw[1:] == by_draw[0]).all():
            return json.dumps(by_draw[0])
        self.constants.append(by_draw)
        return f"constants[{len(self.constants) - 1}*n+d]"

    def applied(self, function: str, *operands: Any) -> "_Symbols":
        record = np.frompyfunc(partial(self.step, function), len(operands), 1)
        return _Symbols(self, record(*map(self.names, operands)))

    def formula(self, before: str, after: str) -> Formula:
        """Return the steps between two pieces of a function's source, closed over their tables."""
        steps, tables = "".join(f"const {v}={call};" for call, v in self.steps.items()), self.tables
        names, values = ",".join(tables.values()), ",".join(tables)
        return Formula(f"(({names})=>{before}{steps}{after})({values})")


class _Symbols(NDArrayOperatorsMixin):
    """An array whose entries are expressions. What it cannot record raises TypeError."""

    dtype = np.dtype(float)

    def __init__(self, program: _Program, names: Any) -> None:
        self.program, self.names = program, np.asarray(names, object)
        self.shape, self.ndim = self.names.shape, self.names.ndim

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, which: Any) -> "_Symbols":
        return _Symbols(self.program, self.names[which])

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A symbol has no value.")

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.pop("out", [None])
        if ufunc.__name__ not in FUNCTIONS or method != "__call__" or options:
            return NotImplemented
        found = self.program.applied(ufunc.__name__, *operands)
        if out is None:
            return found
        out.names = found.names
        return out

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        program = self.program
        known: dict[Any, Callable[..., Any]] = {
            np.where: partial(program.applied, "where"),
            np.clip: _Symbols.clip,
            np.round: lambda x, decimals=0: np.rint(x * 10**decimals) / 10**decimals,
            np.searchsorted: lambda table, x: x.within("searchsorted", table),
            np.stack: lambda xs, axis=0: _Symbols(program, np.moveaxis(program.names(xs), 0, axis)),
            np.concatenate: lambda xs: _Symbols(program, np.concatenate([*map(program.names, xs)])),
            np.zeros_like: lambda x: np.zeros(x.shape),
            np.array_equal: lambda *_: False,
        }
        return known[function](*arguments, **options) if function in known else NotImplemented

    def within(self, function: str, table: Array) -> "_Symbols":
        """Record a call with a whole table as its first argument."""
        tables = self.program.tables
        name = tables.setdefault(json.dumps(table.tolist()), f"t{len(tables)}")
        return self.program.applied(function, _Symbols(self.program, [name]), self)

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def _reduced(self, function: str, axis: int) -> "_Symbols":
        record = np.frompyfunc(partial(self.program.step, function), 2, 1)
        return _Symbols(self.program, record.reduce(self.names, axis))

    def any(self) -> bool:
        """A formula asks this only to skip work on zeros, so the answer that is safe is True."""
        return True

    def sum(self, axis: int) -> "_Symbols":
        return self._reduced("add", axis)

    def max(self, axis: int) -> "_Symbols":
        return self._reduced("maximum", axis)


def recorded(function: Callable[..., Any], arguments: int = 1) -> Formula:
    """Return a function of some numbers, whose result is one number or a list of them."""
    program, inputs = _Program(), [f"x{k}" for k in range(arguments)]
    names = program.names(function(*(_Symbols(program, [name]) for name in inputs)))
    result = names[0] if names.ndim == 1 else f"[{','.join(names.ravel())}]"
    return program.formula(f"({','.join(inputs)})=>{{", f"return {result}}}")


def recorded_regression(cpd: Any, predictors: int) -> tuple[dict[str, Formula], Array] | None:
    """Return a regression's formulas by name, and their constants as ``(draws, constants)``.

    Each writes its results under ``n`` draws into ``out``. It is None if a formula branches on a
    value, or calls a function that the script lacks. The script finds a count's quantiles itself.
    """
    family, own, constants = cpd.family, cpd.parent_set, list[Array]()
    methods: dict[str, Callable[[Any, Any], Any]] = {
        "logpdf": lambda found, x: found.logpdf(x),
        "cdf": lambda found, x: found.cdf(x),
        "summary": lambda found, _: own.node.decode(found.mean()),
    }
    if isinstance(own.node, Discrete):
        methods = {"summary": lambda found, _: found.probabilities}
    elif not family.whole:
        methods["quantile"] = lambda found, level: found.ppf(level)
    formulas, inputs = {}, ["x", *(f"predictors[{k}][d]" for k in range(predictors))]
    for name, method in methods.items():
        program = _Program(constants)
        symbols: Any = _Symbols(program, inputs)[:, None, None]
        try:
            result = method(family.given_predictors(own, cpd.values, symbols[1:]), symbols[0])
        except (TypeError, AttributeError):
            return None
        outputs = enumerate(program.names(result).ravel())
        writes = "".join(f"out[{k}*n+d]={output};" for k, output in outputs)
        formulas[name] = program.formula(_OVER_DRAWS, writes + "}return out}")
    return formulas, np.reshape(constants, (len(constants), cpd.size)).T
