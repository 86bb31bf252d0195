"""LLVM functions for columns whose lanes are each at a row of their own, and for whole columns."""

import functools
import string

import numpy as np

from jaxenv.simd.instructions import element

# V is a vector of values, T one value, I a vector of indices or of flags, and M a mask.
_COPY = """(ptr %to, ptr %from, i32 %rows, $I %flags) noinline nounwind {
start:
  %mask = icmp slt $I %flags, zeroinitializer
  br label %loop
loop:
  %row = phi i32 [0, %start], [%next, %loop]
  %source = getelementptr [$lanes x $T], ptr %from, i32 %row
  %read = load <$lanes x $T>, ptr %source, align 1
  %new = shufflevector <$lanes x $T> %read, <$lanes x $T> poison, $I $own
  %target = getelementptr [$width x $T], ptr %to, i32 %row
  %old = load volatile $V, ptr %target, align 1
  %both = select $M %mask, $V %new, $V %old
  store $V %both, ptr %target, align 1
  %next = add i32 %row, 1
  %more = icmp slt i32 %next, %rows
  br i1 %more, label %loop, label %end
end:
  ret void
}"""

# Lanes mostly agree on a row, or nearly, so one pass for each distinct row is cheap on any CPU.
_SCATTER = """(ptr %column, $I %rows, $I %flags, $V %new) noinline nounwind {
start:
  %mask = icmp slt $I %flags, zeroinitializer
  %wanted = bitcast $M %mask to i$width
  br label %loop
loop:
  %left = phi i$width [%wanted, %start], [%rest, %loop]
  %lane = call i$width @llvm.cttz.i$width(i$width %left, i1 true)
  %row = extractelement $I %rows, i$width %lane
  %one = insertelement $I poison, i32 %row, i32 0
  %all = shufflevector $I %one, $I poison, $I zeroinitializer
  %same = icmp eq $I %rows, %all
  %here = and $M %same, %mask
  %target = getelementptr [$width x $T], ptr %column, i32 %row
  %old = load volatile $V, ptr %target, align 1
  %both = select $M %here, $V %new, $V %old
  store $V %both, ptr %target, align 1
  %done = bitcast $M %here to i$width
  %rest = xor i$width %left, %done
  %more = icmp ne i$width %rest, 0
  br i1 %more, label %loop, label %end
end:
  ret void
}"""


@functools.cache
def helper(name: str, dtype: np.dtype, width: int) -> tuple[str, str]:
    """The function as a call names it, and its definition.

    "fill" is "copy" from a constant column, which has one lane.
    """
    scalar, lanes = element(dtype), 1 if name == "fill" else width
    kinds = {"T": scalar, "V": f"<{width} x {scalar}>", "I": f"<{width} x i32>"}
    own = f"<{', '.join(f'i32 {lane % lanes}' for lane in range(width))}>"
    is_read = name == "gather"
    text = _gather(width) if is_read else _SCATTER if name == "scatter" else _COPY
    body = string.Template(text).substitute(
        kinds, M=f"<{width} x i1>", width=width, lanes=lanes, own=own
    )
    callee = f"{kinds['V'] if is_read else 'void'} @{name}.{scalar}"
    return callee, f"define internal {callee}{body}"


def _gather(width: int) -> str:
    lines = ["(ptr %column, $I %rows) noinline nounwind {"]
    for i in range(width):
        lines += [
            f"%row{i} = extractelement $I %rows, i32 {i}",
            f"%at{i} = getelementptr [$width x $T], ptr %column, i32 %row{i}, i32 {i}",
            f"%one{i} = load $T, ptr %at{i}, align 1",
            f"%all{i} = insertelement $V {f'%all{i - 1}' if i else 'poison'}, $T %one{i}, i32 {i}",
        ]
    return "\n".join([*lines, f"ret $V %all{width - 1}", "}"])


def table(name: str, values: np.ndarray) -> str:
    escaped = "\\" + values.tobytes().hex("\\")
    return f'{name} = private constant [{values.nbytes} x i8] c"{escaped}", align 64'
