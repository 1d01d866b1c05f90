"""`shardfold.check`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shardfold.api.checking.comparison import Comparison, absolute_tolerance, compare, relative_tolerance
from shardfold.api.checking.inputs import Array, GivenInputs, is_inexact, make_inputs, nudged, stray_indices
from shardfold.api.checking.isolation import Job, run_isolated
from shardfold.api.checking.programs import Endpoint, ProgramFacts, describe
from shardfold.api.export import export
from shardfold.api.loading import load
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.writing import to_bytecode
from shardfold.passes.cost.hardware import parse_bytes
from shardfold.passes.forms.reading import normalize
from shardfold.passes.forms.reading.vendors import drop_vendor_attributes
from shardfold.passes.forms.unshard import unshard

MAX_BYTES = "1GB"
TIMEOUT_SECONDS = 600
_MAX_LISTED = 5


@dataclass(frozen=True, repr=False)
class CheckResult:
    """True if every result matches."""

    comparisons: tuple[Comparison, ...]  # one per result
    device_count: int
    reference: str  # what the module was compared with

    @property
    def mismatches(self) -> list[Comparison]:
        """The worst first."""
        return sorted((each for each in self.comparisons if each.mismatch_count), key=lambda each: -each.excess)

    def __bool__(self) -> bool:
        return not self.mismatches

    def __repr__(self) -> str:
        mismatches, total = self.mismatches, len(self.comparisons)
        run = f"results on {self.device_count} device{'s' * (self.device_count > 1)}"
        if mismatches:
            lines = [f"mismatch: {len(mismatches)} of {total} {run} differ from {self.reference}"]
            lines += [f"  {each}" for each in mismatches[:_MAX_LISTED]]
        else:
            used = max((each.excess for each in self.comparisons), default=0)
            lines = [f"ok: {total} of {total} {run} match {self.reference}, using {used:.0%} of the tolerance"]
        if vague := [str(each.position) for each in self.comparisons if each.non_finite_count]:
            listed = ", ".join(vague[:_MAX_LISTED]) + ", ..." * (len(vague) > _MAX_LISTED)
            lines.append(f"warning: infinities or NaNs prove little, and are in result {listed}; give other inputs")
        return "\n".join(lines)


def check(
    module: ir.Module,
    against: ir.Module | None = None,
    *,
    inputs: GivenInputs = (),
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    max_bytes: str | float = MAX_BYTES,
    timeout: float = TIMEOUT_SECONDS,
) -> CheckResult:
    """Runs a module on virtual CPU devices in a new process, and compares its results. No module is changed.

    Args:
        module: In any of the three forms, or anything else that `load` takes.
        against: The module to compare with. The default is `module` without its shardings.
        inputs: Arrays by position; or a mapping or .npz file with the keys `arg0`, `arg1`, ... or the arguments'
            names. The other arguments are random, and further runs put those that are indices at and past their bounds.
        seed: For the random inputs.
        rtol: The relative tolerance. The default suits the coarsest float that the modules compute with.
        atol: The absolute tolerance. The default suits each result's size and its sensitivity to rounding.
        max_bytes: The limit on the inputs, the results and the largest tensor together.
        timeout: The limit on compiling and running, in seconds.

    Raises:
        ShardfoldError: A module cannot be run or is too large, or the signatures or the inputs do not fit.
    """
    tested, reference = _normalized(module), _normalized(module if against is None else against)
    program, other = (describe(each, parse_bytes(max_bytes)) for each in (tested, reference))
    _check_same_types("argument", program.arguments, other.arguments)
    _check_same_types("result", program.results, other.results)
    name = "the other module"
    if against is None:
        is_whole = unshard(reference.operation)
        name = "the unsharded module" if is_whole else "the module replicated outside its manual computations"
        other = other._replace(device_count=1) if is_whole else other
    arrays = make_inputs(program.arguments, inputs, seed)
    strays = stray_indices(program.arguments, other.index_bounds | program.index_bounds, inputs, seed)
    input_sets, nudged_sets = (_variants(each, strays) for each in (arrays, nudged(arrays)))
    jobs = [
        Job(_compilable(tested, program), program.device_count, input_sets),
        Job(_compilable(reference, other), other.device_count, input_sets + nudged_sets),
    ]
    actual, references = run_isolated(jobs, timeout)
    comparisons = []
    for position, endpoint in enumerate(program.results):
        relative = _default_rtol(endpoint, program, other) if rtol is None else rtol
        runs = []
        for got, wanted, moved in zip(actual, references, references[len(input_sets) :]):
            absolute = absolute_tolerance(wanted[position], moved[position], relative) if atol is None else atol
            runs.append(compare(position, endpoint, got[position], wanted[position], relative, absolute))
        comparisons.append(_most_telling(runs))
    return CheckResult(tuple(comparisons), program.device_count, name)


def _variants(arrays: Sequence[Array], changes: Sequence[Mapping[int, Array]]) -> list[list[Array]]:
    return [[change.get(index, array) for index, array in enumerate(arrays)] for change in ({}, *changes)]


def _most_telling(runs: Sequence[Comparison]) -> Comparison:
    """The first run is the ordinary one. NaNs in the others are no cause to warn: JAX reads them out of range."""
    ordinary, worst = runs[0], max(runs, key=lambda run: run.excess)
    if ordinary.mismatch_count or worst is ordinary:
        return ordinary
    return replace(worst, non_finite_count=ordinary.non_finite_count, has_stray_indices=True)


def _normalized(module: ir.Module) -> ir.Module:
    copy = load(module)
    normalize(copy.operation)
    drop_vendor_attributes(copy.operation)
    return copy


def _compilable(module: ir.Module, program: ProgramFacts) -> bytes:
    """A module that XLA would be given as it is runs as it is, since exporting could mend what is wrong with it."""
    return to_bytecode(module if program.is_in_xla_form else export(module, form="xla"))


def _default_rtol(endpoint: Endpoint, *programs: ProgramFacts) -> float:
    inner = [dtype for program in programs for dtype in program.inner_dtypes]
    return relative_tolerance([endpoint.dtype, *inner]) if is_inexact(endpoint.dtype) else 0


def _check_same_types(what: str, endpoints: Sequence[Endpoint], others: Sequence[Endpoint]) -> None:
    if len(endpoints) != len(others):
        raise ShardfoldError(
            f"the modules cannot be compared: their {what} counts are {len(endpoints)} and {len(others)}"
        )
    for position, (endpoint, other) in enumerate(zip(endpoints, others)):
        if endpoint.type != other.type:
            message = (
                f"the modules cannot be compared: {what} {position} is {endpoint.type} here and {other.type} there"
            )
            raise ShardfoldError(message, endpoint.source)
