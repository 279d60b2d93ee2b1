"""An old release of TFLite objects to what is newer than itself."""

from dataclasses import dataclass, replace

from compiler_core.backends.tflite.legalize.objections import kernel_objection
from compiler_core.decompositions import (
    activations,
    arithmetic,
    broadcasts,
    integers,
    layers,
    movement,
    products,
    ranks,
)
from compiler_core.decompositions.legalizer import Objection, Runtime
from compiler_core.decompositions.library import Needs
from compiler_core.devices.old_runtimes.releases import Release, requirement, spell_release
from compiler_core.ir import Node

# The accuracy of a quantized model has been measured, so it takes only forms that compute the very
# same numbers. The others need floats.
_OLDER_FORMS = (
    broadcasts.broadcast_on_four_axes,
    ranks.normalize_rows,
    ranks.slice_axis_by_axis,
    layers.restore_axes_by_reshaping,
    movement.split_by_sizes,
    products.multiply_by_dense_layer,
    broadcasts.multiply_on_four_axes,
    layers.add_bias_afterwards,
    layers.convolve_group_by_group,
    movement.broadcast_by_multiplying,
    movement.broadcast_shapes_by_selecting,
    movement.update_by_selecting,
    integers.add_int64_by_subtracting,
    integers.multiply_sizes_in_int32,
    integers.count_in_int32,
    arithmetic.sign_by_comparing,
    *(replace(form, needs=Needs.FLOAT) for form in activations.FORMS),
)


@dataclass
class OldRuntime(Runtime):
    release: Release

    def objection(self, node: Node) -> Objection | None:
        if kernel_objection(node):
            return None  # No release has it. What it becomes is dated.
        needed, form = requirement(node)
        if needed is None:
            return Objection(f"{form} is of no known release", ())
        if needed > self.release:
            return Objection(f"{form} needs {spell_release(needed)}", _OLDER_FORMS)
        return None

    def refusal(self, faults: str) -> str:
        return (
            f"`min_runtime` is {spell_release(self.release)}, and there is no older form for: "
            f"{faults}. Raise `min_runtime`, or change the model."
        )
