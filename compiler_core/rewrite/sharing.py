"""Keeps passes from storing shared weights twice.

Two signatures that fold the same batch normalization into the same kernel still share the result.
An embedding and the head that is tied to it do not, once a gain is folded into the head. Only the
end result tells these apart, so the rules are tried on a copy of the module first.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from compiler_core.ir import Array, Module, Value
from compiler_core.ir.pool import ArrayPool
from compiler_core.ir.sharing import MAX_GROWTH, Freedom, SharedWeights
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite.driver import run_rules
from compiler_core.rewrite.rule import Rule


def protect_shared_weights(module: Module, rules: Sequence[Rule]) -> None:
    """Mark each set of shared weights with the most freedom under which it takes the least room."""
    groups = dict(enumerate(_shared_groups(module)))
    chosen = dict.fromkeys(groups, Freedom.FUSE)
    least: dict[int, int] = {}
    undecided = set(groups)
    for freedom in sorted(Freedom, reverse=True):
        if not undecided:
            break
        _mark(groups, chosen | dict.fromkeys(undecided, freedom))
        run_rules(trial := module.clone(), rules, PassLog())
        stored = _stored_bytes(trial)
        for serial in sorted(undecided):
            if serial not in least or stored[serial] + MAX_GROWTH < least[serial]:
                chosen[serial], least[serial] = freedom, stored[serial]
            if least[serial] <= _array(groups[serial][0]).nbytes + MAX_GROWTH:
                undecided.remove(serial)
    _mark(groups, chosen)


def _mark(groups: Mapping[int, list[Value]], freedoms: Mapping[int, Freedom]) -> None:
    for serial, group in groups.items():
        for value in group:
            value.shared = SharedWeights(serial, freedoms[serial])


def _shared_groups(module: Module) -> Iterator[list[Value]]:
    """Large constants with the same elements, in any order, that have more than one reader."""
    by_size = defaultdict(list)
    for value in _constants(module):
        if (array := _array(value)).nbytes > MAX_GROWTH:
            by_size[array.dtype, array.size].append(value)
    for values in by_size.values():
        by_elements = defaultdict(list)
        for value in values:
            by_elements[_checksum(_array(value)) if len(values) > 1 else None].append(value)
        for group in by_elements.values():
            if len(group) > 1 or _fans_out(group[0]):
                yield group


def _checksum(array: Array) -> Hashable:
    """The same in every layout. A collision only makes two sets of weights share a mark."""
    if array.dtype.kind == "c":
        array = array.real
    return int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))


def _fans_out(constant: Value) -> bool:
    """Whether it has several readers, or will have once what is computed from it is folded."""
    derived = [constant]
    for value in derived:
        if len(value.uses) > 1 or any(user.op.subgraphs for user in value.users):
            return True
        for user in value.users:
            if all(other is value or other.content is not None for other in user.inputs):
                derived += user.outputs
    return False


def _stored_bytes(module: Module) -> Counter[int]:
    """For each set of shared weights, the size of the distinct arrays that were made from it."""
    pool, stored = ArrayPool[Value](), Counter[int]()
    for value in _constants(module):
        if value.shared and pool.first(_array(value), value, value.shared.serial) is value:
            stored[value.shared.serial] += _array(value).nbytes
    return stored


def _constants(module: Module) -> list[Value]:
    readers = (node for graph in module.graphs for node in (*graph, graph.sink))
    inputs = (value for node in readers for value in node.inputs)
    return list(dict.fromkeys(value for value in inputs if value.data is not None))


def _array(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data
