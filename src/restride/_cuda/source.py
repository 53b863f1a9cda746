"""Turns a device plan into a few lines of C++ and the bytes of the kernel's arguments."""

import struct
from pathlib import Path

from restride._plan.axes import Nest, count_visits
from restride._plan.banks import SharedAxes
from restride._plan.device import BoxForm, DevicePlan, GeneralPlan

INCLUDE_DIR = Path(__file__).with_name("include")

# Arguments are copied at every launch, so few loops get a short array.
_CAPACITIES = (4, 64)


def entry_name(plan: DevicePlan) -> str:
    return f"restride_{plan.kernel}"


def program(plan: DevicePlan) -> str:
    """The source of a plan's kernel. Plans that differ only in their arguments share it."""
    return f"""#include <{plan.kernel}.cuh>
using namespace restride;
{kernel_definition(plan)}
extern "C" __global__ void __launch_bounds__(Kernel::kThreads) {entry_name(plan)}(
    char* dst, const char* src, const RESTRIDE_IN_PLACE Kernel::Arguments arguments) {{
  Kernel::run(dst, src, arguments);
}}
"""


def kernel_definition(plan: DevicePlan) -> str:
    """C++ that defines the type `Kernel`."""
    index, capacity = f"int{plan.index_bits}", _capacity(plan.grid)
    if isinstance(plan, GeneralPlan):
        return (
            f"using Kernel = GeneralKernel<{index}, uint{plan.count_bits}, {plan.unit_bytes}, "
            f"{capacity}, {plan.threads}, {plan.units_per_thread}>;"
        )
    return f"{_form(plan.form)}\nusing Kernel = BoxKernel<{index}, {capacity}, Form>;"


def arguments(plan: DevicePlan) -> bytes:
    """The bytes of `Kernel::Arguments`."""
    if isinstance(plan, GeneralPlan):
        head = [count_visits(plan.grid)]
    else:
        head = [*plan.src_bounds, *plan.inside, *plan.row_strides, 0, *plan.run_strides, 0]
    index = "i" if plan.index_bits == 32 else "q"
    packed = struct.pack(f"={len(head) + 1}{index}", *head, len(plan.grid))
    layout = struct.Struct(f"=5{index}2I")
    for loop in plan.grid:
        last = loop.extent - loop.step
        strides = loop.src_stride, loop.dst_stride
        packed += layout.pack(loop.visits, loop.step, last, *strides, *reciprocal(loop.visits))
    return packed + bytes(layout.size * (_capacity(plan.grid) - len(plan.grid)))


def reciprocal(divisor: int) -> tuple[int, int]:
    """(multiplier, shift): `((n * multiplier >> 32) + n) >> shift` divides any n below 2**31."""
    shift = (divisor - 1).bit_length()
    return (((1 << shift) - divisor) << 32) // divisor + 1 & 0xFFFFFFFF, shift


def _capacity(grid: Nest) -> int:
    return next(capacity for capacity in _CAPACITIES if capacity >= len(grid))


def _form(form: BoxForm) -> str:
    members = []
    for field, value in form._asdict().items():
        name = field.title().replace("_", "")
        if isinstance(value, int):
            members.append(f"  static constexpr {type(value).__name__} k{name} = {int(value)};")
        else:
            members.append(f"  using {name} = {_axes(value)};")
    return "\n".join(["struct Form {", *members, "};"])


def _axes(axes: SharedAxes) -> str:
    return f"Axes<{', '.join(f'Axis<{extent}, {pitch}>' for extent, pitch in axes)}>"
