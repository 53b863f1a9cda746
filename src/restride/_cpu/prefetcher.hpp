// Asks for the source rows of the next box a line at a time, so that the requests can be spread
// over the work on this box.
#pragma once

#include "simd.hpp"

namespace restride::RESTRIDE_ISA {

class Prefetcher {
 public:
  Prefetcher(const Program& program, const char* box, bool enabled)
      : origin_(reinterpret_cast<uintptr_t>(box) + program.plan.row_offset),
        row_bytes_(program.plan.row_bytes),
        row_(program.rows.data()),
        rows_end_(enabled ? row_ + program.rows.size() : row_) {}

  // Returns false once the box is done.
  RESTRIDE_INLINE bool next_line() {
    if (line_ >= row_end_) {
      if (row_ == rows_end_) return false;
      const uintptr_t start = origin_ + row_++->src;
      line_ = start & ~uintptr_t{kLineBytes - 1};
      row_end_ = start + row_bytes_;
    }
    RESTRIDE_PREFETCH(reinterpret_cast<const char*>(line_));
    line_ += kLineBytes;
    return true;
  }

  RESTRIDE_INLINE void next_lines(int64_t count) {
    while (count-- > 0 && next_line()) {
    }
  }

 private:
  uintptr_t origin_, row_bytes_;
  const Offsets *row_, *rows_end_;
  uintptr_t line_ = 0, row_end_ = 0;
};

}  // namespace restride::RESTRIDE_ISA
