"""One appender for each canonical operator that NNAPI can express."""

from compiler_core.backends.nnapi.appenders import elementwise, layers, movement  # noqa: F401
from compiler_core.backends.nnapi.appenders.table import APPENDERS
from compiler_core.backends.nnapi.geometry import Unsupported, require
from compiler_core.backends.nnapi.subnet import SubnetBuilder
from compiler_core.ir import Node

__all__ = ["APPENDERS", "append", "refusal"]


def append(node: Node, net: SubnetBuilder) -> None:
    require(type(node.op) in APPENDERS, "NNAPI has no such operation")
    net.node_name = node.name
    APPENDERS[type(node.op)](node, net)


def refusal(node: Node, level: int) -> str | None:
    """Why NNAPI cannot run the node. It tries the appender, so the two cannot disagree."""
    try:
        append(node, SubnetBuilder(level))
    except Unsupported as reason:
        return str(reason)
    return None
