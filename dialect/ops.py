"""Op names, and what is true of every op of a name. MLIR's traits are not visible from Python."""


def _named(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


FUNCTION = "func.func"
CALL = "func.call"
RETURN = "func.return"
MODULE = "builtin.module"
MESH = "sdy.mesh"
CONSTRAINT = "sdy.sharding_constraint"
RESHARD = "sdy.reshard"
MARKERS = frozenset({RESHARD, CONSTRAINT})
BARRIER = "sdy.propagation_barrier"
GROUP = "sdy.sharding_group"
DATA_FLOW_EDGE = "sdy.data_flow_edge"
FUNC_EDGE = "sdy.func_data_flow_edge"
MANUAL_COMPUTATION = "sdy.manual_computation"
NAMED_COMPUTATION = "sdy.named_computation"
SDY_CONSTANT = "sdy.constant"
CONSTANT = "stablehlo.constant"
IOTA = "stablehlo.iota"
BROADCAST = "stablehlo.broadcast_in_dim"
RESHAPE = "stablehlo.reshape"
TRANSPOSE = "stablehlo.transpose"
SLICE = "stablehlo.slice"
PAD = "stablehlo.pad"
CONCATENATE = "stablehlo.concatenate"
SCATTER = "stablehlo.scatter"
WHILE = "stablehlo.while"
OPTIMIZATION_BARRIER = "stablehlo.optimization_barrier"
CUSTOM_CALL = "stablehlo.custom_call"
BITCAST = "stablehlo.bitcast_convert"

CONSTANTS = frozenset({CONSTANT, SDY_CONSTANT})
DOTS = _named("stablehlo", "dot dot_general")
BRANCHES = _named("stablehlo", "case if")
COMPUTATIONS = frozenset({MANUAL_COMPUTATION, NAMED_COMPUTATION})
EDGES = frozenset({DATA_FLOW_EDGE, FUNC_EDGE})
EDGE_OWNERS = BRANCHES | COMPUTATIONS | {WHILE, OPTIMIZATION_BARRIER}
TERMINATORS = frozenset({RETURN, "stablehlo.return", "sdy.return", "mhlo.return"})

SAME_TYPE_UNARY = _named(
    "stablehlo",
    """cbrt ceil cosine count_leading_zeros exponential exponential_minus_one exp2 floor log log2 log_plus_one
    logistic negate not popcnt round_nearest_afz round_nearest_even rsqrt sign sine sqrt tan tanh""",
)
SAME_TYPE_BINARY = _named(
    "stablehlo",
    """add and atan2 divide maximum minimum multiply or power remainder shift_left shift_right_arithmetic
    shift_right_logical subtract xor""",
)
STABLEHLO_ELEMENTWISE = (
    SAME_TYPE_UNARY
    | SAME_TYPE_BINARY
    | _named("stablehlo", "abs clamp compare complex convert fma imag is_finite map real reduce_precision select")
)
CHLO_ELEMENTWISE = _named(
    "chlo",
    """acos acosh _asin_acos_kernel asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf
    is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh square tan zeta""",
)
QUANTIZATIONS = _named("stablehlo", "uniform_quantize uniform_dequantize")
ELEMENTWISE = STABLEHLO_ELEMENTWISE | CHLO_ELEMENTWISE | QUANTIZATIONS | {CONSTRAINT, RESHARD, BARRIER}

SDY_COLLECTIVES = _named(
    "sdy",
    """all_gather all_reduce all_slice all_to_all collective_permute reduce_scatter replicated_to_unreduced
    sharded_to_unreduced""",
)
STABLEHLO_COLLECTIVES = _named(
    "stablehlo",
    "all_gather all_reduce all_to_all collective_broadcast collective_permute collective_reduce reduce_scatter",
)

# The attribute that holds the sharding of the results, where it is not `sdy.sharding`.
OWN_SHARDING_ATTRIBUTE = {
    **dict.fromkeys((CONSTRAINT, RESHARD, DATA_FLOW_EDGE), "sharding"),
    **dict.fromkeys(SDY_COLLECTIVES, "out_sharding"),
    **dict.fromkeys(COMPUTATIONS, "out_shardings"),
}

_PURE_SDY = COMPUTATIONS | {SDY_CONSTANT, BARRIER, RESHARD}
_IMPURE_STABLEHLO = STABLEHLO_COLLECTIVES | _named(
    "stablehlo", "async_done async_start composite infeed outfeed recv rng send"
)


def is_removable(name: str) -> bool:
    """Whether such an op may be erased when unused, provided that the ops in its regions may."""
    if name.startswith(("stablehlo.", "chlo.", "arith.", "math.")):
        return name not in _IMPURE_STABLEHLO and name not in TERMINATORS
    return name in _PURE_SDY
