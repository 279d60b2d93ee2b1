"""Lowers one call: as a constant, by its lowering, or by PyTorch's decomposition of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from compiler_core.importers.pytorch.allowed import is_allowed
from compiler_core.importers.pytorch.decomposing import Operand, decompose
from compiler_core.importers.pytorch.lowerings import LOWERINGS, WITHOUT_SCHEMA, complex_numbers
from compiler_core.importers.pytorch.nodes import TorchNode
from compiler_core.importers.pytorch.program import (
    Call,
    Foreign,
    Meta,
    Ref,
    computed_as,
    examples,
    leaves,
    mapped,
)
from compiler_core.importers.pytorch.schemas import Schema, schema_of
from compiler_core.ir import Builder, DType, ShapeError, Value, unknown
from compiler_core.nn.refusal import Unsupported
from compiler_core.ops import compose

if TYPE_CHECKING:
    from compiler_core.importers.pytorch.scope import Import


class Missing(Unsupported):
    """The operator has no conversion in any mode."""


@dataclass
class CallLowerer:
    build: Builder
    metas: Mapping[str, Meta]
    needed: set[str]
    shared: Import
    run_body: Callable[..., list[Any]]

    def lower(self, call: Call, arguments: dict[str, Any]) -> list[Any]:
        """`arguments` are the call's, with values in place of names. Raises Unsupported."""
        if foreign := [leaf for leaf in leaves(arguments) if isinstance(leaf, Foreign)]:
            raise Unsupported(f"an argument of the kind {foreign[0].kind[:40]!r}")
        schema = schema_of(call.operator)
        node = self._node(call, schema)
        if schema is None:  # Control flow, or arithmetic on sizes.
            if call.operator not in WITHOUT_SCHEMA:
                raise Missing
            return _listed(WITHOUT_SCHEMA[call.operator](self.build, node, *arguments.values()))
        if not is_allowed(schema) and not self.shared.decomposing:
            is_random = schema.has(torch.Tag.nondeterministic_seeded)
            raise Unsupported("random results (make them an input)") if is_random else Missing
        constants, metas = self.shared.constants, [meta for meta in node.metas if meta]
        known = constants.compute(schema, arguments, metas)
        if known and (kept := constants.keep(self.build, schema, arguments, known)):
            return kept
        results = self._conformed(node, self._computed(call, schema, node, arguments))
        constants.remember(results, known or [])
        return results

    def _node(self, call: Call, schema: Schema | None) -> TorchNode:
        first = call.arguments.get(schema.parameters[0]) if schema and schema.parameters else None
        return TorchNode(
            schema.name if schema else call.operator,
            [self.metas.get(name or "") for name in call.results],
            [name in self.needed for name in call.results],
            self.metas.get(first.name) if isinstance(first, Ref) else None,
            self.shared.sizes.dim,
            self.run_body,
            self.shared.quantized,
        )

    def _computed(
        self, call: Call, schema: Schema, node: TorchNode, arguments: dict[str, Any]
    ) -> list[Any]:
        try:
            results = _listed(
                self._lowering(schema, node, arguments)(self.build, node, schema, arguments)
            )
            if any(node.wanted[len(results) :]):
                raise Unsupported(f"more than {len(results)} results")
            return results
        except Unsupported:
            if (parts := self._decomposed(call, schema, arguments)) is None:
                raise
            return parts

    def _lowering(
        self, schema: Schema, node: TorchNode, arguments: dict[str, Any]
    ) -> Callable[..., Any]:
        found = LOWERINGS.get(f"{schema.name}:{schema.overload}") or LOWERINGS.get(schema.name)
        if complex_numbers.are_among(node, arguments):
            return complex_numbers.lowering_for(schema, found)
        if found is None:
            raise Missing
        return found

    def _decomposed(
        self, call: Call, schema: Schema, arguments: dict[str, Any]
    ) -> list[Any] | None:
        in_progress, cache = self.shared.decomposing, self.shared.decompositions
        if call.operator in in_progress:
            return None
        names = iter(leaves(call.arguments))
        typed = mapped(arguments, lambda given: self._operand(given, next(names)))
        if (key := f"{call.operator}{typed}") not in cache:
            cache[key] = decompose(schema, typed)
        if (body := cache[key]) is None:
            return None
        values = [leaf for leaf in leaves(arguments) if isinstance(leaf, Value)]
        in_progress.append(call.operator)
        try:
            return self.run_body(self.build, body, values, is_part=True)
        except Missing:
            return None
        finally:
            in_progress.pop()

    def _operand(self, given: Any, stated: Any) -> Any:
        if not isinstance(given, Value):
            return torch.float32 if given is torch.float16 or given is torch.bfloat16 else given
        meta = self.metas.get(stated.name) if isinstance(stated, Ref) else None
        if meta is None and isinstance(stated, Ref):
            size = unknown() if given.content is None else given.content.item()
            return Operand(None, (size,), (_EXAMPLE_SIZE,))
        example = examples(meta.sizes) if meta else [_EXAMPLE_SIZE] * given.rank
        return Operand(getattr(torch, given.dtype.value), given.shape, tuple(example))

    def _conformed(self, node: TorchNode, results: list[Any]) -> list[Any]:
        """In the stated types. A shape that contradicts the stated one is an error."""
        conformed = []
        for result, meta in zip(results, node.metas, strict=False):
            if meta and isinstance(result, Value) and result.dtype is not DType.COMPLEX64:
                stated = [size if isinstance(size, int) else unknown() for size in meta.sizes]
                if not result.type.agrees_with(result.type.with_shape(stated)):
                    raise ShapeError(f"it gives {result.type}, but the program states {stated}")
                result = compose.cast(self.build, result, computed_as(meta.dtype))
            conformed.append(result)
        return conformed


# For tracing, where the program gives no example.
_EXAMPLE_SIZE = 7


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]
