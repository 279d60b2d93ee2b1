"""Bounds on what one upload may ask of the compiler."""

from dataclasses import dataclass

from compiler_core.errors import CompileError, ErrorCode


@dataclass(frozen=True)
class Limits:
    max_unpacked_bytes: int = 4 * 2**30
    max_archive_members: int = 10_000
    max_nodes: int = 200_000

    def check_nodes(self, count: int) -> None:
        if count > self.max_nodes:
            raise CompileError(
                ErrorCode.LIMIT_EXCEEDED,
                f"The model has more than {self.max_nodes:,} nodes. Export a smaller graph, "
                "or have the operator raise GRAPHKILN_MAX_NODES.",
            )

    def check_unpacked(self, members: int, size: int) -> None:
        if members > self.max_archive_members:
            raise CompileError(
                ErrorCode.LIMIT_EXCEEDED,
                f"The archive has more than {self.max_archive_members:,} members. Pack the model "
                "alone, or have the operator raise GRAPHKILN_MAX_ARCHIVE_MEMBERS.",
            )
        if size > self.max_unpacked_bytes:
            raise CompileError(
                ErrorCode.LIMIT_EXCEEDED,
                f"The upload unpacks to more than {self.max_unpacked_bytes:,} bytes. Pack the "
                "model alone, or have the operator raise GRAPHKILN_MAX_UNPACKED_BYTES.",
            )
