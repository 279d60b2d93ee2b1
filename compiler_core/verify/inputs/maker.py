"""Fills inputs with a recipe's numbers, as far as each input's role allows."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from compiler_core.ir import Array, DType, Signature
from compiler_core.verify.cases import Claim
from compiler_core.verify.inputs.fitting import Shapes
from compiler_core.verify.inputs.normalization import input_normalizations
from compiler_core.verify.inputs.recipes import FRACTIONS, Recipe
from compiler_core.verify.inputs.roles import Role, input_roles
from compiler_core.verify.inputs.sizes import Sizer
from compiler_core.verify.running import CannotRun, Tensors

_MAX_ELEMENTS = 2**30
_MAX_SIZE = 255


class InputMaker:
    """The same signature and the same requests give the same numbers."""

    def __init__(self, signature: Signature, imported: Signature | None = None) -> None:
        """`imported` is the signature before the passes folded its normalization away."""
        found = input_normalizations(imported.graph) if imported else {}
        inputs = (imported or signature).input_values
        self._normalizations = {name: found.get(value) for name, value in inputs.items()}
        self._signature, self._inputs = signature, signature.input_values
        self._nodes = signature.graph.ordered()
        self.sizer = Sizer(signature)
        self._roles: dict[tuple[tuple[int, ...], ...], dict[str, Role]] = {}
        self._random = np.random.default_rng(0)
        self._draws: Counter[str] = Counter()
        # By input and bound, the indices that no case has held yet.
        self._unused: dict[tuple[str, int], Array] = {}

    def roles(self, shapes: Shapes) -> dict[str, Role]:
        key = tuple(shapes[name] for name in self._inputs)
        if key not in self._roles:
            self._roles[key] = input_roles(self._signature, self._nodes, self.sizer.fit(shapes))
        return self._roles[key]

    def make(self, recipe: Recipe, shapes: Shapes) -> Tensors:
        roles = self.roles(shapes)
        return {
            name: np.asarray(self._tensor(name, roles[name], recipe, shapes[name]))
            for name in self._inputs
        }

    def takes_timestamps(self, name: str, role: Role) -> bool:
        dtype = self._inputs[name].dtype
        if role.index_bound or role.is_mask or role.is_size:
            return False
        # In float32, the sine of a timestamp is noise in the source too: that is a position.
        is_position = role.is_angle and not self._signature.narrows_float64
        return dtype is DType.FLOAT64 or (dtype is DType.INT64 and not is_position)

    def indices(self, name: str, bound: int, shape: Sequence[int]) -> Array:
        """The last and the first, and then every other one before any comes again."""
        dtype, count = self._inputs[name].dtype, math.prod(shape)
        top = min(bound, np.iinfo(dtype.numpy).max + 1) if dtype.is_integer else bound
        unused = self._unused.get((name, bound))
        if unused is None:
            inner = self._random.permutation(max(top - 2, 0)) + 1
            unused = np.concatenate([[top - 1, 0], inner])
        more = self._random.integers(0, top, max(count - len(unused), 0))
        self._unused[name, bound] = unused[count:]
        return np.concatenate([unused[:count], more]).reshape(shape).astype(dtype.numpy)

    def has_drawn_all(self, name: str, bound: int) -> bool:
        return (name, bound) in self._unused and not self._unused[name, bound].size

    def _tensor(self, name: str, role: Role, recipe: Recipe, shape: Sequence[int]) -> Array:
        value, random = self._inputs[name], self._random
        if value.dtype is DType.STRING:
            return random.integers(0, 100, shape).astype(bytes)
        if not value.dtype.in_numpy:
            raise CannotRun(f"no {value.dtype} values can be made up for the input {name!r}")
        if math.prod(shape) > _MAX_ELEMENTS:
            raise CannotRun(f"the input {name!r} would have {math.prod(shape):,} elements")
        dtype, turn = value.dtype.numpy, self._draws[name]
        self._draws[name] += 1
        if recipe.claim is Claim.NEEDS_64_BITS and not self.takes_timestamps(name, role):
            recipe = FRACTIONS
        if math.prod(shape) == 1 and dtype.kind == "b":
            return np.full(shape, turn % 2 == 0)
        if dtype.kind == "b" or role.is_mask:
            return self._mask(shape, turn).astype(dtype)
        if role.index_bound is not None:
            return self.indices(name, role.index_bound, shape)
        if math.prod(shape) == 1 and role.tested_for and turn % 3 != 2:
            number = role.tested_for[(turn - turn // 3) % len(role.tested_for)]
            return np.full(shape, number).astype(dtype)
        if dtype.kind in "fc":
            real = recipe.floats(random, shape)
            if recipe.is_centred and (normalization := self._normalizations[name]):
                real = normalization.denormalize(real)
            if role.is_size:
                real = np.clip(real, -_MAX_SIZE, _MAX_SIZE)
            imaginary = 1j * random.random(shape) if dtype.kind == "c" else 0
            return np.asarray(real + imaginary).astype(dtype)
        limits = np.iinfo(dtype)
        if value.type.quantization or dtype.itemsize <= 2:  # A signal, which uses every level.
            return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        lowest, highest = (0, _MAX_SIZE) if role.is_size else (limits.min, limits.max)
        low, high = (min(max(end, lowest), highest) for end in recipe.integers)
        return random.integers(low, high, shape, dtype, endpoint=True)

    def _mask(self, shape: Sequence[int], turn: int) -> Array:
        """Mostly 1, so that the other inputs count, and never all 0 along the last axis."""
        mask = np.asarray(self._random.random(shape) < (1.0, 0.7, 0.9, 0.4)[(turn + 1) % 4])
        if mask.ndim:
            mask[..., 0] = True
        return mask
