// The general kernel: each thread copies a few units, numbered in destination order. It takes any
// layout and nothing of the shape is compiled in. Writes coalesce, but reads do only where the two
// layouts agree, and units under 16 bytes leave it well short of the memory's speed.
#pragma once

#include "grid.cuh"

namespace restride {

template <class Index, class Count, int UnitBytes, int Capacity, int Threads, int UnitsPerThread>
struct GeneralKernel {
  static constexpr int kThreads = Threads;

  struct Arguments {
    Index units;
    Grid<Index, Capacity> grid;
  };

  template <class Memory>
  static RESTRIDE_DEVICE void copy(uint32 block, uint32 thread, char* dst, const char* src,
                                   const Arguments& arguments) {
    const Count first = Count(block) * (Threads * UnitsPerThread) + thread;
    const Count count = Count(arguments.units);
    // Threads past the end locate and load the last unit, and store nothing.
    Count numbers[UnitsPerThread];
    RESTRIDE_UNROLL
    for (int i = 0; i < UnitsPerThread; ++i) {
      numbers[i] = first + i * Threads < count ? first + i * Threads : count - 1;
    }
    Offsets<Index> at[UnitsPerThread];
    arguments.grid.template locate<false>(numbers, at);

    Unit<UnitBytes> units[UnitsPerThread];
    RESTRIDE_UNROLL
    for (int i = 0; i < UnitsPerThread; ++i) {
      units[i] = Memory::template load<UnitBytes>(src + at[i].src);
    }
    RESTRIDE_UNROLL
    for (int i = 0; i < UnitsPerThread; ++i) {
      if (first + i * Threads < count) Memory::store(dst + at[i].dst, units[i]);
    }
  }

#ifdef __CUDACC__
  static RESTRIDE_DEVICE void run(char* dst, const char* src, const Arguments& arguments) {
    copy<GlobalMemory>(blockIdx.x, threadIdx.x, dst, src, arguments);
  }
#endif
};

}  // namespace restride
