"""Small combinations of operators that importers, passes and back ends all build."""

from collections.abc import Sequence

import numpy as np

from compiler_core import ops
from compiler_core.ir import Builder, Dims, DType, Value, is_static


def reshape_target(shape: Dims) -> list[int] | None:
    """A constant with which RESHAPE gives this shape, where -1 covers one open size."""
    target = [dim if isinstance(dim, int) else -1 for dim in shape]
    if target.count(-1) > 1 or (-1 in target and 0 in target):
        return None
    return target


def shape_of(build: Builder, x: Value) -> Value:
    return build.ints(x.shape) if is_static(x.shape) else build(ops.Shape(), x)


def reshape_like(build: Builder, x: Value, model: Value) -> Value:
    target = reshape_target(model.shape)
    return build(ops.Reshape(), x, shape_of(build, model) if target is None else build.ints(target))


def cast(build: Builder, x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else build(ops.Cast(dtype), x)


def int32(build: Builder, x: Value) -> Value:
    """A shape or an index as TFLite's kernels want it. Constants too large for that saturate."""
    if x.known is not None and x.dtype is not DType.INT32:
        bounds = np.iinfo(np.int32)
        return build.constant(np.clip(x.known, bounds.min, bounds.max).astype(np.int32))
    return cast(build, x, DType.INT32)


def element(build: Builder, vector: Value, index: int) -> Value:
    """vector[index], as a scalar."""
    if vector.known is not None:
        return build.constant(vector.known[index])
    bounds = build.ints([index]), build.ints([index + 1]), build.ints([1])
    return build(ops.StridedSlice(shrink_axis_mask=1), vector, *bounds)


def vector(build: Builder, items: Sequence[Value | int]) -> Value:
    """An int32 vector of scalars, constant if they all are."""
    scalars = [build.ints(item) if isinstance(item, int) else item for item in items]
    known = [int(scalar.known) for scalar in scalars if scalar.known is not None]
    return build.ints(known) if len(known) == len(scalars) else build(ops.Pack(), *scalars)


def to_channels_last(build: Builder, x: Value) -> Value:
    return build(ops.Transpose((0, *range(2, x.rank), 1)), x)


def to_channels_first(build: Builder, x: Value) -> Value:
    return build(ops.Transpose((0, x.rank - 1, *range(1, x.rank - 1))), x)


def softplus(build: Builder, x: Value) -> Value:
    """log(1 + exp(x)), in the form that does not overflow."""
    tail = build(ops.Exp(), build(ops.Neg(), build(ops.Abs(), x)))
    return build(ops.Add(), build(ops.Relu(), x), log1p(build, tail))


def polynomial(build: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Highest power first."""
    total = build.like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = build(ops.Add(), build(ops.Mul(), x, total), build.like(x, coefficient))
    return total


def log1p(build: Builder, x: Value) -> Value:
    """log(1 + x). Near 0, where 1 + x would round x away, the series takes over."""
    series = build(ops.Mul(), x, polynomial(build, x, (-1 / 4, 1 / 3, -1 / 2, 1)))
    near = build(ops.Less(), build(ops.Abs(), x), build.like(x, 1 / 32))
    return build(
        ops.Select(), near, series, build(ops.Log(), build(ops.Add(), x, build.like(x, 1)))
    )


def lowest(dtype: DType) -> float:
    """The number that loses every maximum."""
    return float(np.finfo(dtype.numpy).min if dtype.is_float else np.iinfo(dtype.numpy).min)
