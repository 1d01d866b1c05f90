"""Our implementations of Shardy's passes, under Shardy's flags. They give its shardings, as of jaxlib 0.12.2."""

from dataclasses import dataclass

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING_RULE, rule_attribute
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Warn
from shardfold.dialect.factors import Rule
from shardfold.passes.graph.lifetime import rewriting_all
from shardfold.passes.graph.nodes import Graph, Op
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.pipeline.declaration import Pass, option
from shardfold.passes.shardy.exporting.cleanup import drop_rules
from shardfold.passes.shardy.exporting.pipeline import export_graph
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.propagation.debug import EdgeRecorder, OriginRecorder
from shardfold.passes.shardy.propagation.engine import Schedule, propagate_graph
from shardfold.passes.shardy.propagation.schedule import STRATEGIES

_CONSERVATIVE_HELP = "Pass no sub-axes, and no shardings that would need padding or a halo."
_STRATEGY_HELP = "How one step resolves conflicts."
_STAGES_HELP = "If false, one unrestricted sweep replaces the stages."


def _warn_of_unknown_ops(unknown: list[Op], warn: Warn) -> None:
    """As Shardy does: of the first custom call, and of the first other op."""
    firsts = {op.name == ops.CUSTOM_CALL: op for op in reversed(unknown)}
    for op in (op for op in unknown if op in firsts.values()):
        subject = f"custom call {op.signature.label}" if op.name == ops.CUSTOM_CALL else f"op '{op.name}'"
        warn(f"{subject} is unknown to SDY sharding rule registry", op.location)


def _attach_rules(graph: Graph, rules: RuleBook) -> None:
    attributes: dict[Rule, ir.Attribute] = {}
    for op in graph.walk():
        if rule := rules.rule_of(op):
            graph.annotate(op, SHARDING_RULE, attributes.get(rule) or attributes.setdefault(rule, rule_attribute(rule)))


@dataclass(frozen=True)
class PopulateOpShardingRules(Pass):
    """Attaches each op's sharding rule as an attribute."""

    name = "sdy-populate-op-sharding-rules"
    conservative_propagation: bool = option(False, _CONSERVATIVE_HELP)

    def run(self, module: ir.Operation, warn: Warn) -> None:
        with rewriting_all(module) as graphs:
            for graph in graphs:
                rules = RuleBook(conservative=self.conservative_propagation)
                _attach_rules(graph, rules)
                _warn_of_unknown_ops([op for op in graph.walk() if rules.is_unknown(op)], warn)


@dataclass(frozen=True)
class _Propagation(Pass):
    """What Shardy's four propagation passes share. They differ in their schedules."""

    keep_sharding_rules: bool = option(False, "Leave each op's rule on it as an attribute.")
    conservative_propagation: bool = option(False, _CONSERVATIVE_HELP)
    debug_sharding_origins: bool = option(False, "Record which annotation each axis of each value goes back to.")
    debug_propagation_edge_sharding: bool = option(False, "Record on each op how axes moved between its tensors.")
    module_dump_directory: str = option("", "Accepted as in Shardy, and ignored: use --mlir-print-ir-after-all.")
    shardy_generates_device_code: bool = option(False, "Accepted as in Shardy, and ignored.")

    def schedule(self) -> Schedule:
        raise NotImplementedError

    def run(self, module: ir.Operation, warn: Warn) -> None:
        with rewriting_all(module, true_use_order=True) as graphs:
            for graph in graphs:
                rules = RuleBook(conservative=self.conservative_propagation)
                wanted = {
                    OriginRecorder: self.debug_sharding_origins,
                    EdgeRecorder: self.debug_propagation_edge_sharding,
                }
                recorders = [recorder() for recorder, is_wanted in wanted.items() if is_wanted]
                _warn_of_unknown_ops(propagate_graph(graph, rules, warn, self.schedule(), recorders), warn)
                if self.keep_sharding_rules:
                    _attach_rules(graph, rules)
                else:
                    drop_rules(graph)


@dataclass(frozen=True)
class BasicPropagate(_Propagation):
    """Propagates the axes on which all tensors of an op agree, and resolves no conflict."""

    name = "sdy-basic-propagate"

    def schedule(self) -> Schedule:
        return Schedule("basic", op_priorities=False, user_priorities=False)


@dataclass(frozen=True)
class AggressivePropagate(_Propagation):
    """Propagates, and settles a contest for an axis in favour of the largest tensor."""

    name = "sdy-aggressive-propagate"
    propagation_strategy: str = option("aggressive", _STRATEGY_HELP, tuple(STRATEGIES))

    def schedule(self) -> Schedule:
        return Schedule(self.propagation_strategy, op_priorities=False, user_priorities=False)


@dataclass(frozen=True)
class OpPriorityPropagate(_Propagation):
    """Propagates in five stages, through elementwise ops and reshapes before the others."""

    name = "sdy-op-priority-propagate"
    propagation_strategy: str = option("aggressive", _STRATEGY_HELP, tuple(STRATEGIES))
    run_op_priority_propagation: bool = option(True, _STAGES_HELP)

    def schedule(self) -> Schedule:
        return Schedule(self.propagation_strategy, self.run_op_priority_propagation, user_priorities=False)


@dataclass(frozen=True)
class UserPriorityPropagate(_Propagation):
    """Propagates in one round per user priority, `p0` first."""

    name = "sdy-user-priority-propagate"
    propagation_strategy: str = option("aggressive", _STRATEGY_HELP, tuple(STRATEGIES))
    run_op_priority_propagation: bool = option(True, _STAGES_HELP)

    def schedule(self) -> Schedule:
        return Schedule(self.propagation_strategy, self.run_op_priority_propagation)


@dataclass(frozen=True)
class PropagationPipeline(Pass):
    """Shardy's whole pipeline: the import steps, propagation by user priority, and the export steps."""

    name = "sdy-propagation-pipeline"
    dedup_functions_fully: bool = option(False, "Let all calls of a function share one body, and one sharding.")

    def run(self, module: ir.Operation, warn: Warn) -> None:
        with rewriting_all(module) as graphs:
            for graph in graphs:
                rules = RuleBook()
                import_graph(graph, share_callees=self.dedup_functions_fully)
                _warn_of_unknown_ops(propagate_graph(graph, rules, warn), warn)
                export_graph(graph, rules, like_shardy=True)


SDY_PASSES = (
    PropagationPipeline,
    PopulateOpShardingRules,
    BasicPropagate,
    AggressivePropagate,
    OpPriorityPropagate,
    UserPriorityPropagate,
)
