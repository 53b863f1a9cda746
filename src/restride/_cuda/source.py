"""Turns a device plan into a few lines of C++."""

from pathlib import Path

from restride._plan.banks import SharedAxes
from restride._plan.device import BoxForm, BoxPlan, DevicePlan, general_plans

INCLUDE_DIR = Path(__file__).resolve().with_name("include")
INCLUDE_DIRS = (INCLUDE_DIR, INCLUDE_DIR.parents[1] / "_base")


def entry_name(plan: DevicePlan) -> str:
    return f"restride_{plan.kernel}_{plan.index_bits}"


def program(plan: DevicePlan) -> str:
    """The source that holds a plan's kernel. Plans that differ only in their arguments share it."""
    plans = [plan] if isinstance(plan, BoxPlan) else general_plans(plan.items)
    headers = [f"{each.kernel}.cuh" for each in plans] + ["values.hpp"] * bool(plan.items.rule)
    includes = [f"#include <{name}>" for name in dict.fromkeys(headers)]
    return "\n".join([*includes, "using namespace restride;", *map(_entry, plans)])


def _entry(plan: DevicePlan) -> str:
    return f"""namespace {plan.kernel}{plan.index_bits} {{
{kernel_definition(plan)}
extern "C" __global__ void __launch_bounds__(Kernel::kThreads) {entry_name(plan)}(
    char* dst, const char* src, const RESTRIDE_IN_PLACE Kernel::Arguments arguments,
    const RESTRIDE_IN_PLACE Kernel::Scale scale, const RESTRIDE_IN_PLACE Kernel::Offset offset) {{
  Kernel::run(dst, src, arguments, scale, offset);
}}
}}
"""


def kernel_definition(plan: DevicePlan) -> str:
    """C++ that defines the type `Kernel`."""
    index = f"int{plan.index_bits}"
    if isinstance(plan, BoxPlan):
        item = item_type(plan.items.rule, plan.items.src_bytes)
        kernel = f"BoxKernel<{index}, {plan.capacity}, {item}, Form>"
        return f"{_form(plan.form)}\nusing Kernel = {kernel};"
    if plan.kernel == "tiles":
        return f"using Kernel = TileKernel<{item_type(plan.items.rule, 0)}>;"
    return f"using Kernel = GeneralKernel<{index}, {item_type(plan.items.rule, 0)}>;"


def item_type(rule: tuple[int, ...], unit_bytes: int) -> str:
    if not rule:
        return f"Move<{unit_bytes}>"
    members = "values::Type({}), values::Type({}), {}, {}, values::Rounding({}), {}, {}, {}"
    return f"Convert<values::Converter<{members.format(*rule)}>>"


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
