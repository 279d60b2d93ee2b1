"""Lowers a block node by node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.importers.source import unsupported
from compiler_core.importers.source_nodes import Imported, SourceNodes
from compiler_core.importers.tensorflow.blocks import FORWARD, UNUSED, Block, Compound
from compiler_core.importers.tensorflow.bridge import Bridge, can_bridge
from compiler_core.importers.tensorflow.control import Unrolling, lower_compound
from compiler_core.importers.tensorflow.items import Item, Variable, tensor_of
from compiler_core.importers.tensorflow.lowerings import LOWERINGS
from compiler_core.importers.tensorflow.lowerings.state import RANDOM
from compiler_core.importers.tensorflow.lowerings.table import ON_COMPLEX, ON_ITEMS
from compiler_core.importers.tensorflow.nodes import Ref, TfNode, invalid_graph, op_def, to_shape
from compiler_core.importers.tensorflow.program import Program
from compiler_core.importers.tensorflow.screening import VARIABLES
from compiler_core.ir import (
    Array,
    Builder,
    Graph,
    Origin,
    ShapeError,
    SourceTensor,
    TensorType,
    Value,
    unknown,
)
from compiler_core.nn.refusal import Unsupported

# Runtimes draw different numbers. What these make of them may agree, as when dropout keeps all.
_SETTLING = frozenset({"Floor", "Greater", "GreaterEqual", "Less", "LessEqual"})


class Lowerer:
    def __init__(
        self,
        program: Program,
        written: Collection[str] = (),
        bridge: Bridge | None = None,
        unrolling: Unrolling = Unrolling.ALL,
    ) -> None:
        """`written` names the variables that are state."""
        self._program, self._written, self._bridge = program, written, bridge
        self._unrolling = unrolling
        # Gives the variables their first values. It grows as they are met.
        self.initializer = Graph("initialize variables")
        self._variables: dict[str, Variable] = {}
        self._constants: dict[str, Array] = {}
        self._count = 0
        self.nodes = SourceNodes()

    def has_state(self, nodes: Iterable[TfNode]) -> bool:
        return any(node.name in self._written for node in nodes)

    def lower(
        self, block: Block, b: Builder, arguments: Sequence[Item], is_main: bool = False
    ) -> list[Item]:
        """Only the main block's tensors are ones that verification can ask TensorFlow for."""
        items = {**dict(zip(block.parameters, arguments, strict=True)), UNUSED: None}
        given, caller = set(items), b.origin
        refused: dict[str, list[str]] = defaultdict(list)
        skipped: set[str] = set()
        drawn: set[str] = set()
        # A loop is lowered several times over, and each time counts.
        self._count += 0 if is_main else len(block.nodes)
        self._program.graph.limits.check_nodes(self._count)
        for node in block.nodes:
            if any(ref.node in skipped and ref not in given for ref in node.inputs):
                skipped.add(node.name)
                continue
            b.origin = Origin(node.name)
            inputs = [_item_at(items, ref) for ref in node.inputs]
            try:
                results = self._lower_node(b, node, inputs)
            except Unsupported as error:
                refused[f"{node.op} with {error}"].append(node.name)
                skipped.add(node.name)
                continue
            if node.op == FORWARD:
                self.nodes.mark(node.name, node.op, Imported.CONTROL)
            elif isinstance(node, Compound):  # If it is not unrolled, it has nodes to show for it.
                self.nodes.mark(node.name, node.op, Imported.INLINED)
            else:
                self.nodes.mark_lowered(node.name, node.op, inputs, results)
            if node.op in RANDOM or (
                node.op not in _SETTLING and any(ref.node in drawn for ref in node.inputs)
            ):
                drawn.add(node.name)
            can_tap = is_main and getattr(node, "in_source", True) and node.name not in drawn
            for port, item in enumerate(results):
                ref = Ref(node.name, port)
                if ref not in given:
                    items[ref] = item
                    _name(item, ref, can_tap)
        if refused:
            raise unsupported(refused)
        b.origin = caller
        return [_item_at(items, ref) for ref in block.results]

    def _lower_node(self, b: Builder, node: TfNode, inputs: list[Item]) -> Sequence[Item]:
        try:
            if isinstance(node, Compound):
                return lower_compound(self.lower, b, node, inputs, self._unrolling)
            if node.op == FORWARD:
                return inputs
            if node.op in VARIABLES:
                return [self._variable(b, node)]
            if node.name in self._constants:
                return [b.constant(self._constants[node.name])]
            return self._lower_operator(b, node, inputs)
        except (ShapeError, ValueError, IndexError) as error:
            raise CompileError(
                ErrorCode.INVALID_MODEL,
                f"{node.op} {node.name!r} is not valid: {excerpt(error)}. Check `input_shapes`, or "
                "export the model again.",
            ) from error

    def _lower_operator(self, b: Builder, node: TfNode, inputs: list[Item]) -> Sequence[Item]:
        expected = sum(map(len, node.argument_types(op_def(node.op).input_arg).values()))
        if len(inputs) != expected:
            raise ShapeError(f"it takes {expected} inputs, but has {len(inputs)}")
        if node.op in ON_ITEMS:
            return ON_ITEMS[node.op](b, node, *inputs)
        values = [tensor_of(b, item) for item in inputs]
        is_complex = any(value.dtype.numpy.kind == "c" for value in values)
        lowering = (ON_COMPLEX if is_complex and node.op in ON_COMPLEX else LOWERINGS).get(node.op)
        try:
            if lowering is None:
                raise Unsupported("the setting `bridge` off")
            results = lowering(b, node, *values)
        except Unsupported:
            if self._bridge is None or not can_bridge(node):
                raise
            results = self._bridge.lower(b, node, values)
        if node.op == "Const" and isinstance(results, Value) and results.data is not None:
            self._constants[node.name] = results.data
        return [results] if isinstance(results, Value) else results

    def _variable(self, b: Builder, node: TfNode) -> Item:
        dtype = node.dtype("dtype")
        if node.name not in self._written:
            return b.constant(self._program.read_variable(node))
        if node.name not in self._variables:
            initial = self._program.read_variable(node)
            declared = to_shape(node["shape"])
            sizes = [-1] * initial.ndim if declared is None else declared or initial.shape
            type = TensorType(dtype, tuple(unknown() if size < 0 else size for size in sizes))
            self._variables[node.name] = variable = Variable(node.name, type)
            first = Builder(self.initializer, b.origin)
            variable.write(first, first.constant(initial))
        return self._variables[node.name]


def _name(item: Item, ref: Ref, can_tap: bool) -> None:
    if isinstance(item, Value) and item.source is None and (item.producer or item.data is not None):
        item.name, item.source = str(ref), SourceTensor(str(ref)) if can_tap else None


def _item_at(items: Mapping[Ref, Item], ref: Ref) -> Item:
    if ref in items:
        return items[ref]
    if Ref(ref.node) in items:
        raise unsupported({f"reading output {ref.port}": [ref.node]})
    raise invalid_graph(f"{ref.node!r} depends on itself, or gives no tensor")
