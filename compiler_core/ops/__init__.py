"""The canonical operators, with TFLite's meaning. Use them as `ops.Conv2D`."""

# A new operator needs no line here.
# ruff: noqa: F403

from compiler_core.ir import Op, Trait
from compiler_core.ops.activations import *
from compiler_core.ops.binary import *
from compiler_core.ops.composite import *
from compiler_core.ops.composite_recurrent import *
from compiler_core.ops.control import *
from compiler_core.ops.joining import *
from compiler_core.ops.linear import *
from compiler_core.ops.opaque import *
from compiler_core.ops.padding import *
from compiler_core.ops.reductions import *
from compiler_core.ops.rules import Activation as Activation
from compiler_core.ops.rules import Padding as Padding
from compiler_core.ops.segments import *
from compiler_core.ops.selection import *
from compiler_core.ops.shapes import *
from compiler_core.ops.slicing import *
from compiler_core.ops.spatial import *
from compiler_core.ops.spectral import *
from compiler_core.ops.state import *
from compiler_core.ops.storage import *
from compiler_core.ops.unary import *
from compiler_core.ops.volumes import *


def concrete_ops(base: type[Op] = Op) -> list[type[Op]]:
    """The operators that `base` stands for: itself, or the leaves of its family."""
    children = [child for child in base.__subclasses__() if child.__module__.startswith(__name__)]
    return [leaf for child in children for leaf in concrete_ops(child)] or [base]


def having(traits: Trait) -> tuple[type[Op], ...]:
    """The operators that have any of these, whatever their attributes are: for a rule's roots."""
    return tuple(op for op in concrete_ops() if op.traits & traits)
