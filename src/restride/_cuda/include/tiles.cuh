// The general kernel's way with large copies of small units. A block takes a tile of up to three
// axes through shared memory, reading it in the source's order and writing it in the destination's.
// Unlike a box, a tile is described by arguments alone, and moves unit by unit.
#pragma once

#include "items.cuh"

namespace restride {

// How the threads cover a tile. Each starts at its own place, and steps along one axis.
struct Sweep {
  // Something linear in a thread's three indices, as in axes.cuh: its growth with the thread's
  // number, with each of the two quotients, and with each step.
  struct Linear {
    uint32 terms[3];
    int32 step;

    RESTRIDE_DEVICE int32 at(const uint32 (&quotients)[3]) const {
      return quotients[0] * terms[0] + quotients[1] * terms[1] + quotients[2] * terms[2];
    }
  };

  uint32 threads;
  uint32 reciprocals[2];  // of the threads along the first axis and the first two, in 2^-16
  int32 steps, rest;      // a thread takes one step more if its position is less than the rest
  Linear global, shared, position;

  struct Start {
    int32 global, shared, units;
    uint32 quotients[3];
  };

  RESTRIDE_DEVICE Start start(uint32 thread) const {
    const uint32 quotients[] = {thread, thread * reciprocals[0] >> 16,
                                thread * reciprocals[1] >> 16};
    return {global.at(quotients),
            shared.at(quotients),
            thread < threads ? steps + (position.at(quotients) < rest) : 0,
            {quotients[0], quotients[1], quotients[2]}};
  }
};

template <class Item>
struct TileKernel {
  // A factor's strides are the four numbers of a Linear for the stores, and then those of the
  // loops.
  using Work = typename Item::Work;
  using Scale = FactorIf<Item::kHasScale, Work, int32, kLinearNumbers + kGeneralLoops>;
  using Offset = FactorIf<Item::kHasOffset, Work, int32, kLinearNumbers + kGeneralLoops>;
  static constexpr int kThreads = kGeneralThreads;
  static constexpr int kSharedBytes = kTileBytes * 5 / 4;  // rows are padded

  struct Arguments {
    int32 unit_bytes;
    Sweep load, store;
    Grid<int32, kGeneralLoops> grid;
  };

  struct Corner {
    int32 src, dst, scale, offset;
  };

  static RESTRIDE_DEVICE Corner locate(uint32 block, const Arguments& arguments, const Scale& scale,
                                       const Offset& offset) {
    uint32 number[] = {block};
    Offsets<int32> at[1];
    int32 scale_at = 0, offset_at = 0;
    arguments.grid.template locate<true>(number, at, [&](int axis, int, int32 index) {
      scale_at += index * scale.stride(kLinearNumbers + axis);
      offset_at += index * offset.stride(kLinearNumbers + axis);
    });
    return {at[0].src, at[0].dst, scale_at, offset_at};
  }

  template <class Memory>
  static RESTRIDE_DEVICE void load(uint32 thread, char* shared, const char* tile,
                                   const Arguments& arguments) {
    const Sweep& sweep = arguments.load;
    const Sweep::Start start = sweep.start(thread);
    with_source_unit(arguments, [&](auto model) {
      using Bits = decltype(model);
      if (start.units >= kInFlight) {
        load_in_batches<Memory, Bits, kInFlight>(sweep, start, shared, tile);
      } else {
        load_in_batches<Memory, Bits, 1>(sweep, start, shared, tile);
      }
    });
  }

  template <class Memory>
  static RESTRIDE_DEVICE void store(uint32 thread, const char* shared, char* dst, Corner corner,
                                    const Arguments& arguments, const Scale& scale,
                                    const Offset& offset) {
    const Sweep& sweep = arguments.store;
    const Sweep::Start start = sweep.start(thread);
    const Sweep::Linear scales = linear_of(scale), offsets = linear_of(offset);
    with_source_unit(arguments, [&](auto model) {
      char* to = dst + corner.dst + start.global;
      int from = start.shared;
      const int32 scale_at = corner.scale + scales.at(start.quotients);
      const int32 offset_at = corner.offset + offsets.at(start.quotients);
      RESTRIDE_UNROLL_BY_4
      for (int i = 0; i < start.units; ++i, to += sweep.global.step, from += sweep.shared.step) {
        Memory::store(to, Item::apply(*reinterpret_cast<const decltype(model)*>(shared + from),
                                      scale.at(scale_at + i * scales.step),
                                      offset.at(offset_at + i * offsets.step)));
      }
    });
  }

#ifdef __CUDACC__
  static RESTRIDE_DEVICE void run(char* dst, const char* src, const Arguments& arguments,
                                  const Scale& scale, const Offset& offset) {
    __shared__ __align__(16) char shared[kSharedBytes];
    const Corner corner = locate(blockIdx.x, arguments, scale, offset);
    load<GlobalMemory>(threadIdx.x, shared, src + corner.src, arguments);
    __syncthreads();
    store<GlobalMemory>(threadIdx.x, shared, dst, corner, arguments, scale, offset);
  }
#endif

 private:
  static constexpr int kInFlight = 8;

  template <class Use>
  static RESTRIDE_DEVICE void with_source_unit(const Arguments& arguments, Use use) {
    if constexpr (Item::kConverts) {
      use(Unit<Item::kSrcBytes>{});
    } else {
      with_unit<8>(arguments.unit_bytes, use);
    }
  }

  template <class Factor>
  static RESTRIDE_DEVICE Sweep::Linear linear_of(const Factor& factor) {
    return {{uint32(factor.stride(0)), uint32(factor.stride(1)), uint32(factor.stride(2))},
            factor.stride(3)};
  }

  // The last batch slides back, since conditions would keep its loads from overlapping.
  template <class Memory, class Bits, int Batch>
  static RESTRIDE_DEVICE void load_in_batches(const Sweep& sweep, Sweep::Start start, char* shared,
                                              const char* tile) {
    RESTRIDE_KEEP_LOOP
    for (int done = 0; done < start.units; done += Batch) {
      const int first = done < start.units - Batch ? done : start.units - Batch;
      const char* const from = tile + (start.global + first * sweep.global.step);
      char* const to = shared + (start.shared + first * sweep.shared.step);
      Bits units[Batch];
      RESTRIDE_UNROLL
      for (int i = 0; i < Batch; ++i) {
        units[i] = Memory::template load<sizeof(Bits)>(from + int64(sweep.global.step) * i);
      }
      RESTRIDE_UNROLL
      for (int i = 0; i < Batch; ++i)
        *reinterpret_cast<Bits*>(to + sweep.shared.step * i) = units[i];
    }
  }
};

}  // namespace restride
