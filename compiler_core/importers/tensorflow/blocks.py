"""A TensorFlow graph as nested blocks, in which TF1 and TF2 control flow look alike."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.tensorflow.flatten import INLINED, PARAMETERS, FlatGraph, postorder
from compiler_core.importers.tensorflow.frames import FLOW, Branch, Frames, Loop, irregular, kind
from compiler_core.importers.tensorflow.nodes import Ref, TfNode, invalid_graph
from compiler_core.importers.tensorflow.screening import writes_state

# Output i is input i. It stands for the operators that route tensors in TF1 control flow.
FORWARD = "_Forward"
# In place of a parameter, a result or an input that nothing needs.
UNUSED = Ref("")

_MAX_DEPTH = 16


@dataclass
class Block:
    parameters: list[Ref]
    # In an order in which they can run, with their inputs resolved.
    nodes: list[TfNode]
    results: list[Ref]


@dataclass(eq=False)
class Compound(TfNode):
    """An If or a Case, whose blocks take the inputs after the first; or a While, whose condition
    and body take them all."""

    blocks: list[Block] = field(default_factory=list)
    # Whether TensorFlow knows a node of this name.
    in_source: bool = True


def has_effects(node: TfNode) -> bool:
    if isinstance(node, Compound):
        return any(has_effects(inner) for block in node.blocks for inner in block.nodes)
    return writes_state(node)


def main_block(
    graph: FlatGraph,
    inputs: Sequence[Ref],
    outputs: Sequence[Ref],
    frames: Frames,
    live: Collection[str],
) -> Block:
    """What the outputs need, and those of the `live` nodes that write variables."""
    results = [graph.resolve(ref, inputs) for ref in outputs]
    if inner := next((ref for ref in results if frames.place_of(ref)), None):
        raise CompileError(
            ErrorCode.INVALID_SETTINGS,
            f"{str(inner)!r} lies inside a branch or a loop. Name a tensor after it in `outputs`.",
        )
    roots = [ref.node for ref in outputs if ref not in inputs]
    reader = _Reader(graph, frames, set(inputs), 0, live)
    nodes = reader.walk(roots, 0, set(inputs)).nodes
    return pruned(Block(list(inputs), nodes, results), range(len(results)))


@dataclass
class _Region:
    nodes: list[TfNode]
    # What it reads, and what it waits for, in the places around it.
    free: dict[Ref, None]
    controls: dict[str, None]


class _Reader:
    """Reads the top level, or one function."""

    def __init__(
        self,
        graph: FlatGraph,
        frames: Frames,
        fed: set[Ref],
        nesting: int,
        live: Collection[str] | None = None,
    ) -> None:
        self._graph, self._frames, self._fed, self._nesting = graph, frames, fed, nesting
        self._live = live
        self._structured_nodes: dict[str, TfNode] = {}
        self._compounds: dict[Branch | Loop, Compound] = {}
        self._ports: dict[Branch | Loop, dict[str, int]] = {}

    def walk(self, roots: Iterable[str], depth: int, given: Collection[Ref]) -> _Region:
        """The nodes at one depth of TF1 control flow, with all that is deeper as compounds."""
        if self._nesting + depth > _MAX_DEPTH:
            raise CompileError(
                ErrorCode.LIMIT_EXCEEDED,
                f"Branches and loops are nested more than {_MAX_DEPTH} deep. Flatten some of them.",
            )
        region = _Region([], {}, {})
        given_nodes = {ref.node for ref in given}

        def needs(name: str) -> Iterator[str]:
            node = self._node(name)
            # Controls first: a call then runs after all that it waits for, and as a whole.
            for other in node.controls:
                its_depth = len(self._frames.place(other))
                if its_depth < depth:
                    region.controls[other] = None
                elif its_depth == depth and other not in given_nodes:
                    yield other
            yield from self._producers(node.inputs, depth, given, region)

        for name in postorder(roots, needs):
            node = self._node(name)
            if node.op not in (INLINED, PARAMETERS):
                region.nodes.append(replace(node, inputs=[*map(self._resolve, node.inputs)]))
        return region

    def _producers(
        self, refs: Iterable[Ref], depth: int, given: Collection[Ref], region: _Region
    ) -> Iterator[str]:
        for ref in refs:
            is_ours = ref.node not in self._graph.nodes
            if not is_ours and len(self._frames.place_of(self._resolve(ref))) < depth:
                region.free[self._resolve(ref)] = None
            elif ref not in given:
                yield ref.node

    def _resolve(self, ref: Ref) -> Ref:
        return self._graph.resolve(ref, self._fed) if ref.node in self._graph.nodes else ref

    def _node(self, name: str) -> TfNode:
        if name not in self._structured_nodes:
            self._structured_nodes[name] = self._structured(self._graph[name])
        return self._structured_nodes[name]

    def _structured(self, node: TfNode) -> TfNode:
        if node.name in self._frames.ends:
            construct, merge = self._frames.ends[node.name]
            compound = self._compound(construct, node.name)
            result = Ref(compound.name, self._ports[construct][merge])
            return TfNode(node.name, FORWARD, [result], [], {})
        if node.op in FLOW:
            inputs = node.inputs[:1] * (2 if kind(node) == "Switch" else 1)
            return TfNode(node.name, FORWARD, inputs, node.controls, {})
        if self._live is not None and node.name not in self._live and node.op != INLINED:
            # It only passes on the order in which others run.
            return TfNode(node.name, FORWARD, node.inputs, node.controls, {})
        bodies = self._graph.bodies(node)
        if not bodies:
            return node
        blocks = [self._function(*body) for body in bodies]
        op = node.op.removeprefix("Stateless")
        counts = [len(block.results) for block in blocks]
        if counts != ([1, len(node.inputs)] if op == "While" else counts[:1] * len(counts)):
            raise invalid_graph(f"the functions of {node.name!r} do not fit together")
        return Compound(node.name, op, node.inputs, node.controls, node.attributes, blocks)

    def _function(self, parameters: list[Ref], call: TfNode) -> Block:
        fed = set(parameters)
        frames = Frames(self._graph, self._graph.reachable([call.name]), fed)
        reader = _Reader(self._graph, frames, fed, self._nesting + 1)
        nodes = reader.walk([call.name], 0, fed).nodes
        return Block(parameters, nodes, [self._graph.resolve(ref) for ref in call.inputs])

    def _compound(self, construct: Branch | Loop, end: str) -> Compound:
        if construct in self._compounds:
            return self._compounds[construct]
        if construct.predicate is None:
            raise irregular(end)
        first, second = (list(side) for side in zip(*construct.merges.values(), strict=True))
        if isinstance(construct, Branch):
            op, depth = "If", len(construct.place) + 1
            leading, loop_vars = [construct.predicate], []
            results = [first, second]
        else:
            op, depth = "While", len(construct.place)
            leading, loop_vars = first, [Ref(name) for name in construct.merges]
            results = [[construct.predicate], second]

        given, outside = {*loop_vars, *self._fed}, _Region([], {}, {})
        regions = [
            self.walk(self._producers(refs, depth, given, outside), depth, given)
            for refs in results
        ]
        free = list({ref: None for region in (outside, *regions) for ref in region.free})
        controls = list({name: None for region in regions for name in region.controls})
        if op == "While":
            results[1] += free
        blocks = [
            Block(loop_vars + free, r.nodes, refs) for r, refs in zip(regions, results, strict=True)
        ]
        name = f"{end} ({op.lower()})"
        while name in self._graph.nodes:
            name += "_"
        compound = Compound(name, op, leading + free, controls, {}, blocks, in_source=False)
        self._structured_nodes[name] = self._compounds[construct] = compound
        self._ports[construct] = {merge: port for port, merge in enumerate(construct.merges)}
        return compound


def pruned(block: Block, ports: Collection[int], effects: bool = True) -> Block:
    """The block with only the results at `ports`, and what they and its effects need."""
    parameters, read = set(block.parameters), set()
    wanted: dict[str, set[int]] = defaultdict(set)

    def use(refs: Iterable[Ref]) -> None:
        for ref in refs:
            if ref in parameters:
                read.add(ref)
            else:
                wanted[ref.node].add(ref.port)

    results = [ref if port in ports else UNUSED for port, ref in enumerate(block.results)]
    use(results)
    nodes = []
    for node in reversed(block.nodes):
        if node.name in wanted or (effects and has_effects(node)):
            is_compound = isinstance(node, Compound)
            nodes.append(pruned_compound(node, wanted[node.name], effects) if is_compound else node)
            use(nodes[-1].inputs)
    return Block([ref if ref in read else UNUSED for ref in block.parameters], nodes[::-1], results)


def pruned_compound(node: TfNode, ports: set[int], effects: bool) -> Compound:
    assert isinstance(node, Compound)

    def read_by(*blocks: Block) -> set[int]:
        return {i for block in blocks for i, ref in enumerate(block.parameters) if ref != UNUSED}

    if node.op == "While":
        condition = pruned(node.blocks[0], [0], effects)
        taken = ports | read_by(condition)
        body = pruned(node.blocks[1], taken, effects)
        while not read_by(body) <= taken:
            taken |= read_by(body)
            body = pruned(node.blocks[1], taken, effects)
        blocks = [condition, body]
    else:
        blocks = [pruned(block, ports, effects) for block in node.blocks]
        taken = {0, *(position + 1 for position in read_by(*blocks))}
    inputs = [ref if position in taken else UNUSED for position, ref in enumerate(node.inputs)]
    return replace(node, inputs=inputs, blocks=blocks)
