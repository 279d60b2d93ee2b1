"""Walking ONNX's graphs, whose branches and loop bodies read their surroundings by name."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from compiler_core.errors import CompileError, ErrorCode


def invalid_model(fault: str) -> CompileError:
    return CompileError(
        ErrorCode.INVALID_MODEL, f"The ONNX model is not valid: {fault}. Export it again."
    )


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def operator_of(node: NodeProto) -> str:
    """The operator's name in the registry: with its domain, unless that is ONNX's own."""
    name = f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type
    # Messages show it bare, so anything odd is quoted here.
    return name if name.replace(".", "").isidentifier() else ascii(name)


def name_of(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def given_names(graph: GraphProto) -> set[str]:
    """The tensors that no node of the graph computes."""
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    return {i.name for i in graph.input} | {t.name for t in graph.initializer} | sparse


def captured_names(node: NodeProto) -> list[str]:
    """The tensors around a node that its subgraphs read."""
    names: list[str] = []
    for graph in subgraphs(node):
        own = given_names(graph) | {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in read_names(inner)]
        names += [name for name in read + [o.name for o in graph.output] if name not in own]
    return list(dict.fromkeys(names))


def read_names(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *captured_names(node)]


def needed_nodes(
    nodes: Sequence[NodeProto], outputs: Iterable[str], given: Collection[str]
) -> list[NodeProto]:
    """The nodes between `given` and `outputs`, each after those it reads. Some exporters list
    nodes out of order, and onnxruntime accepts that."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}

    def makers_of(names: Iterable[str]) -> list[int]:
        return [makers[name] for name in names if name in makers and name not in given]

    reads: dict[int, list[int]] = {}
    pending = makers_of(outputs)
    while pending:
        at = pending.pop()
        if at not in reads:
            reads[at] = makers_of(read_names(nodes[at]))
            pending += reads[at]

    done: dict[int, None] = {}
    entered = set()
    pending = sorted(reads, reverse=True)
    while pending:
        waiting = [earlier for earlier in reads[pending[-1]] if earlier not in done]
        if not waiting:
            done[pending.pop()] = None
        elif pending[-1] in entered:
            raise invalid_model(f"{name_of(nodes[pending[-1]])!r} depends on itself")
        else:
            entered.add(pending[-1])
            pending += waiting
    return [nodes[at] for at in done]
