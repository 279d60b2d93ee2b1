"""A GraphDef as one flat graph: function calls are inlined as a walk reaches them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.tensorflow.nodes import CALLS, Ref, TfNode, invalid_graph, op_def
from compiler_core.importers.tensorflow.stubs import expose_stubs
from compiler_core.uploads.limits import Limits

# What an inlined call becomes. Like IdentityN, its output i is its input i.
INLINED = "_InlinedCall"
# Its outputs are the parameters of a branch, or of a loop's condition or body.
PARAMETERS = "_Parameters"
# Operators that hold functions, and the attributes that name them.
FUNCTIONAL = {
    f"{prefix}{op}": attributes
    for prefix in ("", "Stateless")
    for op, attributes in {
        "If": ("then_branch", "else_branch"),
        "While": ("cond", "body"),
        "Case": ("branches",),
    }.items()
}


class Body(NamedTuple):
    """A function of a branch or a loop, inlined on parameters of its own."""

    parameters: list[Ref]
    call: TfNode


class FlatGraph:
    def __init__(self, graph_def: Any, limits: Limits) -> None:
        limits.check_nodes(len(graph_def.node))
        self.graph_def, self.limits = graph_def, limits
        self.functions = {f.signature.name: f for f in graph_def.library.function}
        expose_stubs(self.functions)
        self.nodes: dict[str, TfNode] = {}
        # For each node, the functions that were inlined to get to it.
        self._callers: dict[str, tuple[str, ...]] = {}
        for proto in graph_def.node:
            data = [Ref.parse(name) for name in proto.input if not name.startswith("^")]
            controls = [name[1:] for name in proto.input if name.startswith("^")]
            self._add(TfNode(proto.name, proto.op, data, controls, proto.attr))
        self.top_level = list(self.nodes)
        self._has_frames = any(node.op == "Enter" for node in self.nodes.values())
        self._bodies: dict[str, list[Body]] = {}

    def __getitem__(self, name: str) -> TfNode:
        if name not in self.nodes:
            raise invalid_graph(f"it refers to a node {name!r} that it does not have")
        node = self.nodes[name]
        if node.op in CALLS or (node.op in self.functions and op_def(node.op) is None):
            function = node["f"].name if node.op in CALLS else node.op
            node = self.nodes[name] = self._inline(node, function)
        return node

    def bodies(self, node: TfNode) -> list[Body]:
        """The functions of an If, a While or a Case, in order; none for other operators."""
        if node.op in FUNCTIONAL and node.name not in self._bodies:
            held = [node[key] for key in FUNCTIONAL[node.op]]
            functions = held[0] if node.op.endswith("Case") else held
            self._bodies[node.name] = [self._body(node, function.name) for function in functions]
        return self._bodies.get(node.name, [])

    def _body(self, node: TfNode, function: str) -> Body:
        start = self._unused_name(f"{node.name}/parameters")
        self._add(TfNode(start, PARAMETERS, [], [], {}))
        count = len(node.inputs) - (not node.op.endswith("While"))
        parameters = [Ref(start, port) for port in range(count)]
        call = TfNode(self._unused_name(f"{node.name}/body"), function, parameters, [], {})
        self._callers[call.name] = self._callers.get(node.name, ())
        inlined = self._inline(call, function)
        self._add(inlined)
        return Body(parameters, inlined)

    def _unused_name(self, stem: str) -> str:
        name = stem
        for number in range(1, len(self.nodes) + 2):
            if name not in self.nodes:
                break
            name = f"{stem}_{number}"
        return name

    def resolve(self, ref: Ref, fed: Collection[Ref] = ()) -> Ref:
        """The tensor that `ref` stands for, looking through inlined calls up to what is fed."""
        for _ in range(len(self.nodes) + 1):
            if ref in fed or self[ref.node].op != INLINED:
                return ref
            node = self[ref.node]
            if ref.port >= len(node.inputs):
                raise invalid_graph(f"{ref.node!r} has no output {ref.port}")
            ref = node.inputs[ref.port]
        raise invalid_graph(f"{ref.node!r} depends on itself")

    def live(self, outputs: Iterable[Ref], fed: Collection[Ref] = ()) -> list[TfNode]:
        """The nodes whose data the outputs need, producers first unless there is a loop."""

        def producers(refs: Iterable[Ref]) -> Iterator[str]:
            resolved = (self.resolve(ref, fed) for ref in refs)
            return (ref.node for ref in resolved if ref not in fed)

        names = postorder(producers(outputs), lambda name: producers(self[name].inputs))
        return [self.nodes[name] for name in names]

    def reachable(self, names: Iterable[str], fed: Collection[Ref] = ()) -> list[TfNode]:
        """All that TensorFlow might run for these nodes: by data, by control, or in a call."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            node = self[name]
            for other in [*(ref.node for ref in node.inputs if ref not in fed), *node.controls]:
                if other not in seen:
                    seen.add(other)
                    found.append(other)
        return [self.nodes[name] for name in found]

    def nested(self, nodes: Iterable[TfNode]) -> Iterator[TfNode]:
        """The nodes of every function that these nodes hold as an attribute, at any depth."""
        pending, seen = list(nodes), set()
        while pending:
            node = pending.pop()
            for name in [node.op, *function_names(node.attributes)]:
                if name in self.functions and name not in seen:
                    seen.add(name)
                    for proto in self.functions[name].node_def:
                        inner = TfNode(f"{node.name}/{proto.name}", proto.op, [], [], proto.attr)
                        pending.append(inner)
                        yield inner

    def _add(self, node: TfNode) -> None:
        if node.name in self.nodes:
            raise invalid_graph(f"two nodes are named {node.name!r}")
        self.nodes[node.name] = node

    def _inline(self, call: TfNode, name: str) -> TfNode:
        callers = self._callers.get(call.name, ())
        if name not in self.functions:
            raise invalid_graph(f"{call.name!r} calls a function {name!r} that it does not have")
        if name in callers:
            raise CompileError(
                ErrorCode.UNSUPPORTED_MODEL,
                f"The function {name!r} calls itself. Write the recursion as a loop.",
            )
        function = self.functions[name]
        self.limits.check_nodes(len(self.nodes) + len(function.node_def))
        prefix = call.name
        while any(f"{prefix}/{proto.name}" in self.nodes for proto in function.node_def):
            prefix += "_"
        body = {
            proto.name: TfNode(f"{prefix}/{proto.name}", proto.op, [], [], proto.attr)
            for proto in function.node_def
        }
        parameters = (argument.name for argument in function.signature.input_arg)
        arguments = dict(zip(parameters, call.inputs, strict=False))

        def ref(text: str) -> Ref:
            try:
                if ":" not in text:
                    return arguments[text]
                producer, output, index = text.split(":")
                return Ref(body[producer].name, self._port(body[producer], output) + int(index))
            except (KeyError, ValueError):
                raise invalid_graph(f"the function {name!r} has no tensor {text!r}") from None

        before = [*call.controls, *(ref.node for ref in call.inputs)]
        for proto in function.node_def:
            node = body[proto.name]
            node.inputs = [ref(text) for text in proto.input if not text.startswith("^")]
            node.controls = [
                body[text[1:]].name for text in proto.input if text[:1] == "^" and text[1:] in body
            ]
            if self._has_frames and not proto.input:  # It must run in its caller's frame.
                node.controls = before
            self._callers[node.name] = (*callers, name)
            self._add(node)
        results = [ref(function.ret.get(arg.name, "")) for arg in function.signature.output_arg]
        also_run = [*before, *(node.name for node in body.values())]
        return TfNode(call.name, INLINED, results, also_run, {})

    def _port(self, node: TfNode, output: str) -> int:
        """The first port of a named output."""
        definition = op_def(node.op) or getattr(self.functions.get(node.op), "signature", None)
        if definition is None or definition.output_arg[0].name == output:
            return 0
        types = node.argument_types(definition.output_arg)
        return sum(len(types[name]) for name in list(types)[: list(types).index(output)])


def postorder(roots: Iterable[str], needs: Callable[[str], Iterable[str]]) -> list[str]:
    """Each name after those that it needs, unless there is a cycle."""
    order: list[str] = []
    seen: set[str] = set()
    stack: list[tuple[str, Iterator[str]]] = [("", iter(roots))]
    while stack:
        name = next((name for name in stack[-1][1] if name not in seen), None)
        if name is None:
            order.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(needs(name))))
    return order[:-1]


def function_names(attributes: Any) -> list[str]:
    names = []
    for value in attributes.values():
        kind = value.WhichOneof("value")
        if kind == "func":
            names.append(value.func.name)
        elif kind == "list":
            names += [function.name for function in value.list.func]
    return names
