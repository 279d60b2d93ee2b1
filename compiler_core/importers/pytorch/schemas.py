"""What PyTorch's schemas say of an operator. Looking one up runs nothing."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines the operators of PT2E.
from torch._ops import OpOverload

_NAME = re.compile(r"(aten|prims|quantized_decomposed)\.(\w{1,80})\.(\w{1,80})", re.ASCII)


@dataclass(frozen=True)
class Schema:
    function: OpOverload

    @cached_property
    def name(self) -> str:
        """The name of its functional form: `add` for `aten.add_.Tensor`. Only ATen's have no
        namespace."""
        name: str = self.function.name().partition(".")[0].removeprefix("aten::").replace("::", ".")
        if name.endswith("__"):
            return re.sub(r"^__i(?=and|or|xor|lshift|rshift)", "__", name)
        return name.removesuffix("_")

    @cached_property
    def overload(self) -> str:
        return str(self.function._overloadname)

    @cached_property
    def parameters(self) -> list[str]:
        return [parameter.name for parameter in self.function._schema.arguments]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        parameters = self.function._schema.arguments
        return {each.name: each.default_value for each in parameters if each.has_default_value()}

    @cached_property
    def written(self) -> list[str]:
        """The parameters whose elements it overwrites with its results."""
        if self.has(torch.Tag.inplace_view) or self.name in ("detach", "requires_grad"):
            return []
        parameters = self.function._schema.arguments
        return [each.name for each in parameters if each.alias_info and each.alias_info.is_write]

    @cached_property
    def may_view(self) -> bool:
        """Whether its results may share their elements with its first input."""
        results = self.function._schema.returns
        return not self.written and any(result.alias_info for result in results)

    def has(self, tag: torch.Tag) -> bool:
        return tag in self.function.tags

    def call_functional(self, arguments: dict[str, Any]) -> Any:
        """The results, leaving the arguments as they are."""
        if not self.function._schema.is_mutable:
            return self.function(**arguments)
        kept = {
            name: x for name, x in arguments.items() if name == "self" or name not in self.written
        }
        return getattr(torch.ops.aten, self.name)(**kept)


@cache
def schema_of(operator: str) -> Schema | None:
    """None unless it is a tensor operator that this PyTorch has."""
    if (parts := _NAME.fullmatch(operator)) is None:
        return None
    namespace, name, overload = parts.groups()
    qualified = f"{namespace}::{name}" + ("" if overload == "default" else f".{overload}")
    if qualified not in _tensor_operators():
        return None
    return Schema(getattr(getattr(getattr(torch.ops, namespace), name), overload))


@cache
def _tensor_operators() -> frozenset[str]:
    """Without TorchScript's built-ins, such as `aten.save` and those on lists."""
    return frozenset(torch._C._dispatch_get_all_op_names())
