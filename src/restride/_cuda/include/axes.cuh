// Turns numbers within a box into offsets. Index arithmetic is what limits a box of many axes, so
// each axis costs just a quotient and a multiply-add: with extents e and strides s,
//   offset(n) = n * s0 + n / e0 * (s1 - e0 * s0) + n / (e0 * e1) * (s2 - e1 * s1) + ...
#pragma once

#include "grid.cuh"

namespace restride {

// Exact while both are at most 2^16.
template <uint32 Divisor>
RESTRIDE_DEVICE uint32 quotient(uint32 number) {
  if constexpr ((Divisor & (Divisor - 1)) == 0) return number / Divisor;
  return uint32(uint64(number) * (~0u / Divisor + 1) >> 32);
}

template <int Extent, int Pitch>
struct Axis {};

// Some axes of a box, fastest first, with their pitches in shared memory. The last has no end.
template <class... All>
struct Axes {
  static constexpr int kRank = 0, kCount = 1;
  template <int>
  static constexpr int kCountOf = 1;
  static RESTRIDE_DEVICE int extent(int) { return 1; }
  template <int = 1, int = 0>
  static RESTRIDE_DEVICE int shared_offset(uint32) {
    return 0;
  }
  template <int = 1, class Index>
  static RESTRIDE_DEVICE Index global_offset(uint32, const Index*, Index = 0) {
    return 0;
  }
};

// The terms may overflow where their sum does not, so 32-bit ones are unsigned.
template <int Extent, int Pitch, class... Rest>
struct Axes<Axis<Extent, Pitch>, Rest...> {
  using Slower = Axes<Rest...>;
  static constexpr int kRank = 1 + Slower::kRank, kCount = Extent * Slower::kCount;
  // Along the axes that have a bit in `Chosen`.
  template <int Chosen>
  static constexpr int kCountOf = (Chosen & 1 ? Extent : 1) * Slower::template kCountOf<Chosen / 2>;

  static RESTRIDE_DEVICE int extent(int axis) { return axis ? Slower::extent(axis - 1) : Extent; }

  template <int Faster = 1, int Reach = 0>
  static RESTRIDE_DEVICE int shared_offset(uint32 number) {
    return int(quotient<Faster>(number) * uint32(Pitch - Reach) +
               Slower::template shared_offset<Faster * Extent, Extent * Pitch>(number));
  }

  template <int Faster = 1, class Index>
  static RESTRIDE_DEVICE Index global_offset(uint32 number, const Index* strides, Index reach = 0) {
    const auto stride = strides[0] + 0u;
    return Index(quotient<Faster>(number) * (stride - reach) +
                 Slower::template global_offset<Faster * Extent>(number, strides + 1,
                                                                 Index(stride * Extent)));
  }
};

// Along the near axes, offsets repeat every kPeriod units, kPitch further on.
template <class NearAxes, class FarAxes, int Period, int Pitch>
struct SplitRun {
  using Near = NearAxes;
  using Far = FarAxes;
  static constexpr int kPeriod = Period, kPitch = Pitch, kReach = Near::kCount / Period * Pitch;
};

// Splits a run after the fewest leading axes that hold `Units` units.
template <int Units, class... Taken, int Extent, int Pitch, class... Rest>
RESTRIDE_DEVICE auto split_run(Axes<Taken...>, Axes<Axis<Extent, Pitch>, Rest...>) {
  using Near = Axes<Taken..., Axis<Extent, Pitch>>;
  if constexpr (Near::kCount >= Units) {
    return SplitRun<Near, Axes<Rest...>, Axes<Taken...>::kCount, Pitch>{};
  } else {
    return split_run<Units>(Near{}, Axes<Rest...>{});
  }
}

// The run of a single 16-byte unit.
template <int Units>
RESTRIDE_DEVICE auto split_run(Axes<>, Axes<>) {
  return SplitRun<Axes<>, Axes<>, 1, 0>{};
}

}  // namespace restride
