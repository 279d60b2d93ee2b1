"""The program's symbols: what the inputs' sizes may be, and how they relate."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers.pytorch.archive import damaged
from compiler_core.importers.pytorch.expressions import NotASize, evaluate
from compiler_core.importers.pytorch.guards import Shapes, read_guards
from compiler_core.importers.pytorch.program import Meta, OpenSize, Program, examples
from compiler_core.importers.source import check_names, input_shape, open_size
from compiler_core.ir import Dim, Dims, SizeRange, Symbol, is_static, unknown
from compiler_core.verify.running import CannotRun, Tensors

# PyTorch traces as if every size were at least 2, and then takes 1 all the same.
_ASSUMED_LEAST = 2
_MAX_SHOWN = 200


class Sizes:
    def __init__(
        self,
        inputs: Mapping[str, Meta],
        program: Program,
        pins: Mapping[str, Sequence[int | None]],
    ) -> None:
        check_names(pins, inputs, "input_shapes", "an input")
        self._inputs, self._ranges = inputs, program.ranges
        example_shapes = {name: examples(meta.sizes) for name, meta in inputs.items()}
        self._guards = read_guards(program.guards, example_shapes)
        # For each input's open axis, its size in the file's own symbols.
        self._stated = {
            (name, axis): _in_symbols(size, name)
            for name, meta in inputs.items()
            for axis, size in enumerate(meta.sizes)
            if isinstance(size, OpenSize)
        }
        self._dims: dict[str, Dim] = {}
        self._name_symbols()
        self._pinned = self._pinned_sizes(pins)
        try:
            self._dims |= self._solved(self._pinned)
            shapes = {name: self.shape(name) for name in inputs}
            self._check_guards({name: dims for name, dims in shapes.items() if is_static(dims)})
        except CannotRun as error:
            raise CompileError(
                ErrorCode.INVALID_SETTINGS,
                f"`input_shapes` does not suit the program: {error}. Change it, or export the "
                "model with other `dynamic_shapes`.",
            ) from None

    def shape(self, name: str) -> Dims:
        sizes = enumerate(self._inputs[name].sizes)
        return tuple(self._pinned.get((name, axis)) or self.dim(size) for axis, size in sizes)

    def dim(self, size: int | OpenSize) -> Dim:
        """Unknown, unless the inputs' sizes decide it."""
        if isinstance(size, int):
            return size
        with suppress(NotASize, KeyError):
            return evaluate(size.expression, self._dims.__getitem__)
        return unknown()

    def ranges(self) -> dict[Symbol, SizeRange]:
        """For each symbol that stays open."""
        examples = self._solved_examples()
        return {
            dim: SizeRange(*self._range(symbol), examples.get(symbol))
            for symbol, dim in self._dims.items()
            if isinstance(dim, Symbol)
        }

    def check(self, inputs: Tensors) -> None:
        """Raises CannotRun, as PyTorch would for sizes that the program was not exported for."""
        self._solved({(name, axis): inputs[name].shape[axis] for name, axis in self._stated})
        self._check_guards({name: array.shape for name, array in inputs.items()})

    def notes(self) -> list[str]:
        """The artifact takes any size, and does not check these."""
        conditions = []
        for symbol, dim in self._dims.items():
            if isinstance(dim, Symbol) and self._range(symbol) != (1, None):
                conditions.append(self._bounds_in_words(symbol))
        if any(isinstance(dim, Symbol) for dim in self._dims.values()):
            conditions += [guard.text[:_MAX_SHOWN] for guard in self._guards]
        if not conditions:
            return []
        return [f"The program was exported for sizes where {listed(filter(None, conditions))}."]

    def _bounds_in_words(self, symbol: str) -> str:
        for (name, axis), size in self._stated.items():
            if (line := _as_line(size)) and line[0] == symbol:
                least, most = (n and n * line[1] + line[2] for n in self._range(symbol))
                return f"{least} <= {name}.shape[{axis}]" + (f" <= {most}" if most else "")
        return ""

    def _check_guards(self, shapes: Shapes) -> None:
        for guard in self._guards:
            if guard.is_broken_by(shapes):
                raise CannotRun(f"it was exported for sizes where {guard.text[:_MAX_SHOWN]}")

    def _name_symbols(self) -> None:
        """After the first axis that has it, by itself if there is one such."""
        alone_first = sorted(self._stated.items(), key=lambda item: not _is_one_symbol(item[1]))
        for (name, axis), size in alone_first:
            for index, symbol in enumerate(_symbols_in(size)):
                own = str(open_size(name, axis)) + ("" if _is_one_symbol(size) else f"_{index}")
                self._dims.setdefault(symbol, Symbol.named(own))

    def _pinned_sizes(self, pins: Mapping[str, Sequence[int | None]]) -> dict[tuple[str, int], int]:
        pinned = {}
        for name, sizes in pins.items():
            declared = [size if isinstance(size, int) else -1 for size in self._inputs[name].sizes]
            for axis, size in enumerate(input_shape(name, declared, sizes)):
                if (name, axis) in self._stated and isinstance(size, int):
                    pinned[name, axis] = size
        return pinned

    def _solved_examples(self) -> dict[str, int]:
        stated = {(name, axis): self._inputs[name].sizes[axis] for name, axis in self._stated}
        sizes = {at: n.example for at, n in stated.items() if isinstance(n, OpenSize) and n.example}
        with suppress(CannotRun):
            return self._solved(sizes)
        return {}

    def _solved(self, sizes: Mapping[tuple[str, int], int]) -> dict[str, int]:
        """The symbols that these sizes of axes decide. Raises CannotRun if they break a rule."""
        solved: dict[str, int] = {}
        for name, axis in sorted(sizes, key=lambda at: len(_symbols_in(self._stated[at]))):
            size, stated = sizes[name, axis], self._inputs[name].sizes[axis]
            assert isinstance(stated, OpenSize)
            where = f"axis {axis} of {name!r}"
            with suppress(NotASize):
                wanted = evaluate(stated.expression, lambda s: solved.get(s, Symbol.named(s)))
                if isinstance(wanted, int) and wanted != size:
                    raise CannotRun(f"{where} is {size}, but the other sizes make it {wanted}")
                if line := _as_line(wanted):
                    solved[line[0]] = self._solution(size, *line, where)
        return solved

    def _solution(self, size: int, symbol: str, slope: int, offset: int, where: str) -> int:
        value, rest = divmod(size - offset, slope)
        least, most = self._range(symbol)
        if rest:
            raise CannotRun(f"{where} is {size}, but must be {offset} plus a multiple of {slope}")
        if value < least:
            raise CannotRun(f"{where} is {size}, but must be at least {least * slope + offset}")
        if most is not None and value > most:
            raise CannotRun(f"{where} is {size}, but must be at most {most * slope + offset}")
        return value

    def _range(self, symbol: str) -> tuple[int, int | None]:
        least, most = self._ranges.get(symbol, (0, None))
        return (least if least > _ASSUMED_LEAST else 1), most


def _in_symbols(size: OpenSize, name: str) -> Dim:
    try:
        return evaluate(size.expression, Symbol.named)
    except NotASize:
        raise damaged(f"a size of the input {name!r} is no arithmetic on symbols") from None


def _symbols_in(size: Dim) -> list[str]:
    terms = () if isinstance(size, int) else size.terms
    return list(dict.fromkeys(name for names, _ in terms for name in names))


def _is_one_symbol(size: Dim) -> bool:
    return any(size == Symbol.named(name) for name in _symbols_in(size))


def _as_line(size: Dim) -> tuple[str, int, int] | None:
    """The symbol, the slope and the offset, if the size is slope · symbol + offset."""
    match () if isinstance(size, int) else size.terms:
        case (((symbol,), slope),) if symbol.isidentifier():
            return symbol, slope, 0
        case (((), offset), ((symbol,), slope)) if symbol.isidentifier():
            return symbol, slope, offset
    return None
