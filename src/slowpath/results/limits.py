"""How much slowpath takes on. Each limit is well above real models, and is checked before the work."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from slowpath.results.errors import SlowpathError

GB = 2**30
IS_IT_A_MODEL = "Check that it is the right file, or give a smaller model."


@dataclass(frozen=True)
class Limit:
    """`what` words the amount, which stands in its braces."""

    most: int
    what: str
    next_step: str = IS_IT_A_MODEL
    in_bytes: bool = False

    def check(self, amount: float, subject: object, error: type[SlowpathError] = SlowpathError) -> None:
        if amount > self.most:
            raise error(
                f"{subject} {self.what.format(self._text(amount))}, "
                f"and slowpath's limit is {self._text(self.most)}.",
                self.next_step,
            )

    def _text(self, amount: float) -> str:
        return f"{amount / GB:,.4g} GB" if self.in_bytes else f"{ceil(amount):,}"


UNPACK_IT = "If it is sound, unpack it yourself and give the model inside."

MODEL_SIZE = Limit(32 * GB, "is {}", in_bytes=True)
GRAPH_SIZE = Limit(2 * GB - 1, "is {} of graph", "TensorFlow reads no more either: check the file.", True)
TEXT_SIZE = Limit(GB // 4, "is {} of text", "Save the model in a binary form.", in_bytes=True)
UNPACKED_SIZE = Limit(32 * GB, "unpacks to at least {}", UNPACK_IT, in_bytes=True)
EXPANSION = Limit(100, "unpacks to at least {} times its size", UNPACK_IT)
EXPANDS_FREELY_TO = GB
MEMBERS = Limit(20_000, "holds at least {} files", UNPACK_IT)
FOLDER_ENTRIES = Limit(200_000, "holds at least {} files", "Give the model itself, or a folder nearer to it.")
FOLDER_DEPTH = Limit(32, "nests folders {} deep", UNPACK_IT)
ARCHIVE_DEPTH = Limit(3, "nests archives {} deep", UNPACK_IT)
NODES = Limit(1_000_000, "has {} nodes")
INLINED_NODES = Limit(NODES.most, "has at least {} nodes once its calls are inlined")
TENSORS = Limit(4 * NODES.most, "has {} tensors")
NESTING = Limit(100, "nests calls, loops or layers at least {} deep")
GIVEN_INPUTS = Limit(4 * GB, "holds {} of data", "Give a part of it, with its extremes.", in_bytes=True)
INPUT_FILES = Limit(2_000_000, "holds at least {} files", "Give --inputs one of its folders.")
# Past these, a folder or a table of inputs is sampled evenly.
SAMPLED_FILES, SAMPLED_CELLS, SAMPLED_BYTES = 1024, 2**20, GB // 4
GENERATED_VALUES = Limit(2**29, "is too large to generate: it has {} values", "Give a smaller --shape.")
GENERATED_STRINGS = Limit(2**20, "is too large to generate: it has {} strings", "Give a smaller --shape.")


def check_unpacking(subject: object, packed: int, unpacked: int, members: int) -> None:
    MEMBERS.check(members, subject)
    UNPACKED_SIZE.check(unpacked, subject)
    if unpacked > EXPANDS_FREELY_TO:
        EXPANSION.check(unpacked / max(packed, 1), subject)
