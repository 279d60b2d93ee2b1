"""TensorList, and TF1's TensorArray, whose `flow` tensor is taken to be the list."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler_core import ops
from compiler_core.importers.tensorflow.items import Item
from compiler_core.importers.tensorflow.lowerings.table import lowers_items
from compiler_core.importers.tensorflow.nodes import TfNode, to_shape
from compiler_core.importers.tensorflow.tensor_lists import Listed, Stacked, TensorList
from compiler_core.ir import Builder, Value
from compiler_core.nn.refusal import Unsupported
from compiler_core.nn.sizes import combine, crop_axes
from compiler_core.ops.compose import cast, int32, scalar, sizes_of, vector

Items = Sequence[Item]

# Positions in any order are written one by one.
_MAX_SCATTERED = 256


def _list(item: Item) -> TensorList:
    if not isinstance(item, TensorList):
        raise Unsupported("a list that the graph does not make itself")
    return item


def _blank(b: Builder, shape: Value) -> Value | None:
    """The element shape, unless it leaves something open."""
    is_open = shape.content is not None and -1 in shape.content.ravel().tolist()
    return None if shape.rank != 1 or is_open else int32(b, shape)


def _with_blank(b: Builder, item: Item, shape: Value) -> TensorList:
    items = _list(item)
    if isinstance(items, Listed) and items.blank is None:
        return replace(items, blank=_blank(b, shape))
    return items


def _counts_up(indices: Value) -> bool:
    """Whether they are 0, 1, 2..."""
    if indices.known is not None:
        return np.array_equal(indices.known, np.arange(indices.known.size))
    if indices.producer is None or not isinstance(indices.op, ops.Range):
        return False
    start, _, step = indices.producer.inputs
    return bool(start.known == 0 and step.known == 1)


def _scattered(b: Builder, items: TensorList, rows: Value, indices: Value) -> TensorList:
    source = Stacked(items.grows, rows)
    if isinstance(items, Listed) and not items.items and _counts_up(indices):
        fits = items.length.content is not None and items.length.content.item() == rows.shape[0]
        return source if fits else source.resized(b, items.length, shrink=False)
    count = indices.shape[0]
    if not isinstance(count, int) or count > _MAX_SCATTERED:
        raise Unsupported(f"an open number of positions, or more than {_MAX_SCATTERED}")
    for row in map(b.ints, range(count)):
        items = items.set(b, b(ops.Gather(), indices, row), source.get(b, row))
    return items


def _gathered(b: Builder, items: TensorList, indices: Value) -> Value:
    positions = [] if indices.known is None else indices.known.tolist()
    if isinstance(items, Listed) and positions and items.items.keys() >= set(positions):
        return b(ops.Pack(), *(items.items[position] for position in positions))
    rows = items.stack(b)
    if _counts_up(indices) and indices.shape[0] == rows.shape[0]:
        return rows
    return b(ops.Gather(), rows, indices)


@lowers_items("TensorListReserve")
def reserve(b: Builder, node: TfNode, shape: Value, length: Value) -> Items:
    return [Listed(node.dtype("element_dtype"), False, length, _blank(b, shape))]


@lowers_items("EmptyTensorList")
def empty(b: Builder, node: TfNode, shape: Value, limit: Value) -> Items:
    return reserve(b, node, shape, b.ints(0))


@lowers_items("TensorListFromTensor")
def from_tensor(b: Builder, node: TfNode, rows: Value, shape: Value) -> Items:
    return [Stacked(False, rows)]


@lowers_items("TensorListGetItem")
def get_item(b: Builder, node: TfNode, items: Item, index: Value, shape: Value) -> Items:
    return [_with_blank(b, items, shape).get(b, index)]


def _set(b: Builder, items: TensorList, index: Value, item: Value, grows: bool) -> TensorList:
    return (items if items.grows == grows else replace(items, grows=grows)).set(b, index, item)


@lowers_items("TensorListSetItem")
def set_item(b: Builder, node: TfNode, items: Item, index: Value, item: Value) -> Items:
    return [_set(b, _list(items), index, item, node["resize_if_index_out_of_bounds"])]


@lowers_items("TensorListPushBack")
def push(b: Builder, node: TfNode, items: Item, item: Value) -> Items:
    return [_set(b, _list(items), _list(items).size(b), item, grows=True)]


@lowers_items("TensorListPopBack")
def pop(b: Builder, node: TfNode, items: Item, shape: Value) -> Items:
    stacked = _with_blank(b, items, shape).stacked(b)
    last = combine(b, ops.Sub(), stacked.size(b), 1)
    rest = stacked.with_tensors(crop_axes(b, x, {0: (0, last)}) for x in stacked.tensors())
    return [rest, stacked.get(b, scalar(b, last))]


@lowers_items("TensorListResize")
def resize(b: Builder, node: TfNode, items: Item, length: Value) -> Items:
    if isinstance(items, Listed) and not items.items:
        return [replace(items, length=length)]
    return [_list(items).stacked(b).resized(b, length)]


@lowers_items("TensorListLength")
def length(b: Builder, node: TfNode, items: Item) -> Items:
    return [_list(items).size(b)]


@lowers_items("TensorListElementShape")
def element_shape(b: Builder, node: TfNode, items: Item) -> Items:
    sizes = sizes_of(b, _list(items).stack(b))[1:]
    return [cast(b, vector(b, sizes), node.dtype("shape_type"))]


@lowers_items("TensorListStack")
def stack(b: Builder, node: TfNode, items: Item, shape: Value) -> Items:
    return [_with_blank(b, items, shape).stack(b)]


@lowers_items("TensorListGather")
def gather(b: Builder, node: TfNode, items: Item, indices: Value, shape: Value) -> Items:
    return [_gathered(b, _with_blank(b, items, shape), indices)]


@lowers_items("TensorListScatterIntoExistingList")
def scatter(b: Builder, node: TfNode, items: Item, rows: Value, indices: Value) -> Items:
    return [_scattered(b, replace(_list(items), grows=True), rows, indices)]


@lowers_items("TensorListConcatV2")
def concat(b: Builder, node: TfNode, items: Item, shape: Value, leading: Value) -> Items:
    return [_with_blank(b, items, shape).concat(b)]


@lowers_items("TensorArrayV3")
def array(b: Builder, node: TfNode, length: Value) -> Items:
    shape = to_shape(node["element_shape"])
    blank = None if shape is None else _blank(b, b.ints(shape))
    return [None, Listed(node.dtype("dtype"), node["dynamic_size"], length, blank)]


@lowers_items("TensorArrayReadV3")
def array_read(b: Builder, node: TfNode, handle: Item, index: Value, flow: Item) -> Items:
    return [_list(flow).get(b, index)]


@lowers_items("TensorArrayWriteV3")
def array_write(
    b: Builder, node: TfNode, handle: Item, index: Value, item: Value, flow: Item
) -> Items:
    return [_list(flow).set(b, index, item)]


@lowers_items("TensorArrayScatterV3")
def array_scatter(
    b: Builder, node: TfNode, handle: Item, indices: Value, rows: Value, flow: Item
) -> Items:
    return [_scattered(b, _list(flow), rows, indices)]


@lowers_items("TensorArrayGatherV3")
def array_gather(b: Builder, node: TfNode, handle: Item, indices: Value, flow: Item) -> Items:
    return [_gathered(b, _list(flow), indices)]


@lowers_items("TensorArrayConcatV3")
def array_concat(b: Builder, node: TfNode, handle: Item, flow: Item) -> Items:
    return [_list(flow).concat(b)]


@lowers_items("TensorArraySizeV3")
def array_size(b: Builder, node: TfNode, handle: Item, flow: Item) -> Items:
    return [_list(flow).size(b)]


@lowers_items("OptionalNone", "OptionalFromValue")
def optional(b: Builder, node: TfNode, *inputs: Item) -> Items:
    """A branch hands these out for its gradient, which nothing here reads."""
    return [None]
