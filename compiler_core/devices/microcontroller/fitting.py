"""Makes a module's arena as small as is free, and then as small as it must be."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.writer import write_tflite
from compiler_core.decompositions.operands import static_shape
from compiler_core.devices.interface import Fitted, MemoryRequest
from compiler_core.devices.microcontroller.arena_plan import can_be_planned, with_plan
from compiler_core.devices.microcontroller.patches.rewrite import compute_in_patches
from compiler_core.devices.microcontroller.patches.search import Plan, peak_bytes, plans
from compiler_core.devices.microcontroller.runner import MicroRunner, TfliteMicro
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Array, Module, Value
from compiler_core.ir.costs import macs
from compiler_core.reporting.deployment import Memory, PatchedLayers
from compiler_core.reporting.passlog import PassLog
from compiler_core.verify.cases import keys
from compiler_core.verify.inputs.plan import has_state
from compiler_core.verify.running import CannotRun

# Each takes a file and a load.
_MOST_MEASURED = 6
_ABOUT_THE_PLAN = (
    "The file holds a plan of its arena. Arm's Vela keeps such a plan in place of its own, and its "
    "result then does not load: for Vela, set `plan_arena` to false."
)


@dataclass(frozen=True)
class _Measured:
    module: Module
    path: Path
    memory: Memory
    plan: Plan | None


def fit_arena(module: Module, request: MemoryRequest, scratch: Path, log: PassLog) -> Fitted:
    """If the limit cannot be met, the smallest one reached. Without the runtime, no figures."""
    try:
        micro = TfliteMicro()
    except CannotRun:
        return Fitted(module)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        fitter = _Fitter(micro, module, Path(folder), request.may_plan)
        try:
            whole = fitter.measure(None)
            best = whole if request.limit is None else fitter.shrink(whole, request.limit)
            if best.plan:
                fitter.check_exact(whole, best)
                compute_in_patches(module.clone().graphs[0], best.plan.regions, log)
        except CannotRun as error:
            raise CompileError(
                ErrorCode.UNSUPPORTED_MODEL,
                f"TFLite Micro cannot run the file: {error}. Cut the operator that it names off "
                "with `inputs` and `outputs`.",
            ) from error
    log.summary("emit", "arena", bytes=best.memory.arena_bytes)
    return Fitted(
        best.module, best.memory, [_ABOUT_THE_PLAN] if best.memory.planned_offline else []
    )


class _Fitter:
    def __init__(self, micro: TfliteMicro, module: Module, folder: Path, may_plan: bool) -> None:
        self._micro, self._module, self._folder = micro, module, folder
        self._may_plan = may_plan

    def shrink(self, whole: _Measured, limit: int) -> _Measured:
        """The fastest plan that fits. What an estimate missed by corrects the later ones."""
        if whole.memory.arena_bytes <= limit:
            return whole
        graph = self._module.graphs[0]
        unpatched, tried = peak_bytes(graph), [whole]
        beyond_estimate = whole.memory.bookkeeping_bytes
        candidates = [plan for plan in plans(graph) if plan.bytes < unpatched]
        while candidates and len(tried) <= _MOST_MEASURED:
            smallest = min(candidates, key=lambda plan: plan.bytes)
            fitting = (plan for plan in candidates if plan.bytes + beyond_estimate <= limit)
            plan = next(fitting, smallest) if len(tried) < _MOST_MEASURED - 1 else smallest
            tried.append(measured := self.measure(plan))
            if measured.memory.arena_bytes <= limit:
                return measured
            beyond_estimate = measured.memory.arena_bytes - plan.bytes
            candidates.remove(plan)
        return min(tried, key=lambda each: each.memory.arena_bytes)

    def measure(self, plan: Plan | None) -> _Measured:
        module = self._module.clone()
        graph = module.graphs[0]
        order, regions = graph.ordered(), plan.regions if plan else ()
        patched = [
            PatchedLayers(
                first=order[r.start].name, last=order[r.stop - 1].name, grid=[r.rows, r.columns]
            )
            for r in regions
        ]
        compute_in_patches(graph, regions, PassLog())
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        written = write_tflite(module, path := folder / "online.tflite")
        used, is_planned = self._micro.allocations(module, path), False
        if self._may_plan and can_be_planned(module):
            # A model with state may be called again on the same inputs, which LiteRT preserves.
            is_streaming = has_state(module)
            planned = with_plan(module, written, keeps_inputs=is_streaming)
            write_tflite(planned, other := folder / "offline.tflite")
            used_as_planned = self._micro.allocations(planned, other)
            if is_streaming or used_as_planned.total < used.total:
                module, path, used, is_planned = planned, other, used_as_planned, True
        memory = Memory(
            arena_bytes=self._micro.smallest_arena(path, used),
            tensor_bytes=used.head,
            bookkeeping_bytes=used.tail,
            flash_bytes=path.stat().st_size,
            planned_offline=is_planned,
            patched=patched,
            added_macs=sum(map(macs, graph)) - sum(map(macs, order)),
        )
        return _Measured(module, path, memory, plan)

    def check_exact(self, whole: _Measured, patched: _Measured) -> None:
        """Patches change no bit of the tensors that they are joined into, or of the outputs."""
        signature, random = whole.module.signatures[0], np.random.default_rng(0)
        inputs = {name: _noise(value, random) for name, value in signature.input_values.items()}
        joins = [n.output for n in patched.module.graphs[0] if isinstance(n.op, ops.Concat)]
        expected, actual = (
            MicroRunner(self._micro, each.module, each.path, None).run(
                signature.key, [inputs], taps=keys(joins)
            )[0]
            for each in (whole, patched)
        )
        pairs = [(expected.taps, actual.taps), (expected.outputs, actual.outputs)]
        if not all(
            np.array_equal(a[name], b[name], equal_nan=True) for a, b in pairs for name in a
        ):
            raise CompileError(
                ErrorCode.VERIFICATION_FAILED,
                "Computing in patches changes the results. This is a fault in Graphkiln. Please "
                "report it; leaving out `gates.max_arena_bytes` avoids it.",
            )


def _noise(value: Value, random: np.random.Generator) -> Array:
    """Zeros for plain integers, which may be indices."""
    shape, dtype = static_shape(value), value.dtype.numpy
    if value.dtype.is_float:
        return np.asarray(random.normal(size=shape), dtype)
    if value.type.quantization:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape), dtype)
    return np.zeros(shape, dtype)
