#include "program.hpp"

#include <algorithm>
#include <utility>

namespace restride {
namespace {

int64_t visits(const Loop& loop) { return (loop.extent + loop.step - 1) / loop.step; }

int64_t whole_lines(int64_t bytes) { return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes; }

Table unroll(const Nest& nest) {
  Table table{{0, 0}};
  for (const Loop& loop : nest) {
    const size_t faster = table.size();
    table.reserve(faster * visits(loop));
    for (int64_t visit = 1; visit < visits(loop); ++visit) {
      const int64_t index = std::min(visit * loop.step, loop.extent - loop.step);
      for (size_t i = 0; i < faster; ++i) {
        table.push_back(
            {table[i].src + index * loop.src_stride, table[i].dst + index * loop.dst_stride});
      }
    }
  }
  return table;
}

}  // namespace

Program::Program(Plan planned)
    : plan(std::move(planned)),
      rows(unroll(plan.rows)),
      slabs(unroll(plan.slabs)),
      runs(unroll(plan.runs)),
      across(unroll(plan.across)),
      outer(unroll(plan.outer)) {
  for (const Loop& loop : plan.grid) boxes *= visits(loop);

  if (plan.kernel == Kernel::kShuffle) {
    shuffles = derive_shuffles(unroll(plan.inner), outer, plan.itemsize);
  } else if (plan.kernel != Kernel::kMove) {
    inner = unroll(plan.inner);
  }
  if (plan.kernel == Kernel::kTranspose) {
    // Vectors are loaded upwards, also where the axes across run backwards in the source.
    std::sort(across.begin(), across.end(),
              [](const Offsets& a, const Offsets& b) { return a.src < b.src; });
  }

  output_offset = staging_offset + whole_lines(plan.staging_bytes) + kLineBytes;
  carries_offset = output_offset + whole_lines(plan.output_bytes);
  carry_count = plan.streamed ? slabs.size() * runs.size() : 0;
  scratch_bytes = carries_offset + carry_count * sizeof(Carry);
}

}  // namespace restride
