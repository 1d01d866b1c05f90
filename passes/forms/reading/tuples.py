"""HLO gives an op several results as a tuple, which no sharding can cross."""

from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import attributes_of
from shardfold.dialect.bindings import ir
from shardfold.passes.graph.ir_editing import create_before, nested_ops, replace_op


def flatten_call_results(function: Any) -> None:
    """A custom call whose tuple is only taken apart gets the elements as its results."""
    for op in [op for op in nested_ops(function) if op.name == ops.CUSTOM_CALL and len(op.results) == 1]:
        users = [use.owner.operation for use in op.result.uses]
        tuple_type = op.result.type
        if isinstance(tuple_type, ir.TupleType) and all(user.name == "stablehlo.get_tuple_element" for user in users):
            types = list(map(tuple_type.get_type, range(tuple_type.num_types)))
            if len(types) == 1 and "output_operand_aliases" in op.attributes:  # they index into a tuple
                continue
            flat = create_before(op, op.name, list(op.operands), types, attributes_of(op))
            for user in users:
                replace_op(user, [flat.results[user.attributes["index"].value]])
            op.erase()
