// The box kernel. One block copies one box, in two phases:
//   load:  fetch the box's source rows into shared memory, as aligned 16-byte pieces;
//   store: gather each aligned 16-byte piece of the destination from there, and store it whole.
// In a conversion a unit is one element, and is converted as it is gathered.
//
// A row's pitch in shared memory equals its source stride modulo 16, so pieces stay aligned on
// both sides and a unit's shared address is linear in its indices. The box is compiled in; the
// arrays' extents and strides are arguments.
//
// The units before a run's first whole grain and after its last are its edges, and are stored one
// by one. With a halo, boxes overlap along the run by almost a grain, so that every grain lies
// whole in some box and only the first and last box have edges.
#pragma once

#include "axes.cuh"
#include "box_factors.cuh"
#include "items.cuh"

namespace restride {

// restride._plan.device.BoxForm explains the members of Form.
template <class Index, int Capacity, class Item, class Form>
struct BoxKernel {
  using Rows = typename Form::Rows;
  using Run = typename Form::Run;
  using Runs = typename Form::Runs;
  static constexpr int kThreads = Form::kThreads;
  static constexpr int kSrcBytes = Item::kSrcBytes, kDstBytes = Item::kDstBytes;
  static constexpr int kAccessBytes = Form::kAccessBytes, kPieceUnits = kPieceBytes / kDstBytes;
  static constexpr int kGrainBytes = Form::kGrainBytes, kGrainUnits = kGrainBytes / kDstBytes;

  // A factor's strides are those of the box's axes, and then those of the grid's loops.
  using Work = typename Item::Work;
  static constexpr int kRank = Run::kRank + Runs::kRank;
  using Scale = FactorIf<Item::kHasScale, Work, Index, kRank + Capacity>;
  using Offset = FactorIf<Item::kHasOffset, Work, Index, kRank + Capacity>;
  static constexpr int kFactorRoom = Form::kFactorRoom;
  using ScaleValues = BoxFactor<Work, Form, Form::kScaleVaries, Form::kSharedBytes, kFactorRoom>;
  using OffsetValues = BoxFactor<Work, Form, Form::kOffsetVaries, ScaleValues::kEnd, kFactorRoom>;
  static constexpr int kSharedBytes = OffsetValues::kEnd;

  struct Arguments {
    Index src_low, src_high;  // the source's span, from its first item
    Index inside_low, inside_high;
    Index row_strides[Rows::kRank + 1];
    Index run_strides[Runs::kRank + 1];
    Grid<Index, Capacity> grid;
  };

  struct Block {
    Index first_row;  // from the source's first item
    int lead;         // the bytes from a piece boundary to the first row
    char* dst;
    bool is_inside, has_head, has_tail;
    ScaleValues scale;
    OffsetValues offset;
  };

  static RESTRIDE_DEVICE Block locate(uint32 block, char* dst, const char* src,
                                      const Arguments& arguments, const Scale& scale,
                                      const Offset& offset) {
    uint32 number[] = {block};
    Offsets<Index> at[1];
    Index scale_at = 0, offset_at = 0;
    arguments.grid.template locate<true>(number, at, [&](int axis, int, Index index) {
      scale_at += index * scale.stride(kRank + axis);
      offset_at += index * offset.stride(kRank + axis);
    });
    const Index first_row = at[0].src + Form::kRowOffset;
    // A halo lies along the first loop.
    const Loop<Index>& loop = arguments.grid.loops[0];
    const uint32 visit = block - loop.divide(block) * uint32(loop.visits);
    return {first_row,
            lead_of(src + first_row),
            dst + at[0].dst,
            at[0].src >= arguments.inside_low && at[0].src <= arguments.inside_high,
            !Form::kHasHalo || visit == 0,
            !Form::kHasHalo || visit + 1 == uint32(loop.visits),
            {scale.address(scale_at), scale.at(scale_at)},
            {offset.address(offset_at), offset.at(offset_at)}};
  }

  template <class Memory>
  static RESTRIDE_DEVICE void load(const Block& block, uint32 thread, char* shared, const char* src,
                                   const Arguments& arguments, const Scale& scale,
                                   const Offset& offset) {
    constexpr int kLongestLead = Form::kRowsAligned ? 0 : kPieceBytes - kAccessBytes;
    constexpr int kRowPieces = (kLongestLead + Form::kRowBytes + kPieceBytes - 1) / kPieceBytes;
    constexpr bool kWholePieces = Form::kRowsAligned && Form::kRowBytes % kPieceBytes == 0;
    const auto load_piece = [&](uint32 slot, bool is_inside) {
      const uint32 row = quotient<kRowPieces>(slot);
      const Index row_start = block.first_row + Rows::global_offset(row, arguments.row_strides);
      const int in_row = int(slot - row * kRowPieces) * kPieceBytes - lead_of(src + row_start);
      if (!kWholePieces && in_row >= Form::kRowBytes) return;
      const Index from = row_start + in_row;
      char* const to = shared + swizzle(block.lead + Rows::shared_offset(row) + in_row);
      if (is_inside || (from >= arguments.src_low && from + kPieceBytes <= arguments.src_high)) {
        Memory::template start_load<!Form::kRowsAligned>(to, src + from);
      } else {
        load_within_span<Memory>(to, src, from, arguments);
      }
    };
    constexpr int kSlots = Rows::kCount * kRowPieces;
    if (kWholePieces || block.is_inside) {
      for_each_slot<kSlots>(thread, [&](uint32 slot) { load_piece(slot, true); });
    } else {
      RESTRIDE_KEEP_LOOP
      for (uint32 slot = thread; slot < kSlots; slot += kThreads) load_piece(slot, false);
    }
    block.scale.stage(scale, thread, shared);
    block.offset.stage(offset, thread, shared);
    Memory::finish_loads();
  }

  template <class Memory>
  static RESTRIDE_DEVICE void store(const Block& block, uint32 thread, const char* shared,
                                    const Arguments& arguments, const Scale& scale,
                                    const Offset& offset) {
    constexpr int kRunPieces = Run::kCount / kGrainUnits * (kGrainBytes / kPieceBytes);
    const int origin = block.lead - Form::kRowOffset;

    if constexpr (kRunPieces > 0) {
      for_each_slot<Runs::kCount * kRunPieces>(thread, [&](uint32 slot) {
        const uint32 run = quotient<kRunPieces>(slot), piece = slot - run * kRunPieces;
        char* const to = block.dst + Runs::global_offset(run, arguments.run_strides);
        const uint32 head = head_units(to), unit = head + piece * kPieceUnits;
        const uint32 grain_end = head + (piece * kPieceUnits / kGrainUnits + 1) * kGrainUnits;
        if (!Form::kRunsAligned && grain_end > Run::kCount) return;
        const auto scales = block.scale.template piece<kPieceUnits>(scale, shared, run, unit);
        const auto offsets = block.offset.template piece<kPieceUnits>(offset, shared, run, unit);
        const auto finish = [&](const auto& units) {
          return apply_to_all<Item>(units, scales, offsets);
        };
        Memory::store(to + unit * kDstBytes,
                      gather(shared, origin + Runs::shared_offset(run), unit, finish));
      });
    }

    constexpr int kEdgeUnits =
        Run::kCount % kGrainUnits + (Form::kRunsAligned || kRunPieces == 0 ? 0 : kGrainUnits);
    if constexpr (kEdgeUnits > 0) {
      if (!block.has_head && !block.has_tail) return;
      for_each_slot<Runs::kCount * kEdgeUnits>(thread, [&](uint32 slot) {
        const uint32 run = quotient<kEdgeUnits>(slot), edge = slot - run * kEdgeUnits;
        char* const to = block.dst + Runs::global_offset(run, arguments.run_strides);
        const uint32 head = kRunPieces == 0 ? 0 : head_units(to);
        const uint32 unit =
            edge + (edge < head ? 0 : (Run::kCount - head) / kGrainUnits * kGrainUnits);
        if (unit >= Run::kCount || !(edge < head ? block.has_head : block.has_tail)) return;
        const int from = origin + Runs::shared_offset(run) + Run::shared_offset(unit);
        Memory::store(to + unit * kDstBytes,
                      Item::apply(read_unit(shared, from), block.scale.at(scale, shared, run, unit),
                                  block.offset.at(offset, shared, run, unit)));
      });
    }
  }

#ifdef __CUDACC__
  static RESTRIDE_DEVICE void run(char* dst, const char* src, const Arguments& arguments,
                                  const Scale& scale, const Offset& offset) {
    __shared__ __align__(128) char shared[kSharedBytes];
    Block block;
    if constexpr (Capacity <= kFewLoops) {
      block = locate(blockIdx.x, dst, src, arguments, scale, offset);
    } else {
      // Many loops would cost each warp as much as its share of the copy.
      __shared__ Block located;
      if (threadIdx.x == 0) located = locate(blockIdx.x, dst, src, arguments, scale, offset);
      __syncthreads();
      block = located;
    }
    load<GlobalMemory>(block, threadIdx.x, shared, src, arguments, scale, offset);
    __syncthreads();
    store<GlobalMemory>(block, threadIdx.x, shared, arguments, scale, offset);
  }
#endif

 private:
  template <int Slots, class Work>
  static RESTRIDE_DEVICE void for_each_slot(uint32 thread, Work work) {
#ifdef __CUDACC__
    __builtin_assume(thread < kThreads);
#endif
    RESTRIDE_UNROLL
    for (uint32 first = 0; first < Slots; first += kThreads) {
      if (first + kThreads <= Slots || first + thread < Slots) work(first + thread);
    }
  }

  static RESTRIDE_DEVICE int lead_of(const char* row) {
    return Form::kRowsAligned ? 0 : int(reinterpret_cast<uint64>(row) % kPieceBytes);
  }

  // The units of a run before its first whole grain.
  static RESTRIDE_DEVICE uint32 head_units(const char* run) {
    return Form::kRunsAligned ? 0
                              : uint32(-reinterpret_cast<uint64>(run)) % kGrainBytes / kDstBytes;
  }

  // Permutes the pieces of each 128 bytes, which spreads a warp's gather over the banks.
  static RESTRIDE_DEVICE uint32 swizzle(uint32 address) {
    if constexpr (Form::kSwizzleShift == 0) return address;
    return address ^ ((address >> Form::kSwizzleShift) & 7) << 4;
  }

  template <int Bytes>
  static RESTRIDE_DEVICE Unit<Bytes> read(const char* shared, int address) {
    return *reinterpret_cast<const Unit<Bytes>*>(shared + swizzle(address));
  }

  static RESTRIDE_DEVICE Unit<kSrcBytes> read_unit(const char* shared, int address) {
    return load_in_steps<kSrcBytes, kAccessBytes>(
        [&](int byte) { return read<kAccessBytes>(shared, address + byte); });
  }

  // A piece at either end of the source, part of which lies outside it.
  template <class Memory>
  static RESTRIDE_DEVICE void load_within_span(char* to, const char* src, Index from,
                                               const Arguments& arguments) {
    RESTRIDE_KEEP_LOOP
    for (int byte = 0; byte < kPieceBytes; byte += kAccessBytes) {
      if (from + byte >= arguments.src_low && from + byte < arguments.src_high) {
        *reinterpret_cast<Unit<kAccessBytes>*>(to + byte) =
            Memory::template load<kAccessBytes>(src + from + byte);
      }
    }
  }

  // The piece that starts at unit `first` of the run whose shared address is `run`. `finish` makes
  // it from the source's units.
  template <class Finish>
  static RESTRIDE_DEVICE Unit<kPieceBytes> gather(const char* shared, int run, uint32 first,
                                                  Finish finish) {
    using Split = decltype(split_run<kPieceUnits>(Axes<>{}, Run{}));
    using Near = typename Split::Near;
    using Far = typename Split::Far;
    const uint32 far = Far::kRank ? quotient<Near::kCount>(first) : 0;
    const uint32 near = first - far * Near::kCount;
    const int start = run + Far::shared_offset(far);
    // A piece crosses the end of the near axes at most once, after `before` units.
    constexpr bool kCrosses = !Form::kPiecesAlike && Far::kRank;
    const uint32 before = kCrosses ? Near::kCount - near : kPieceUnits;
    const int jump = run + Far::shared_offset(far + 1) - start - Split::kReach;

    constexpr bool kIsDense = Near::kRank == 1 && Split::kPitch == kSrcBytes;
    if constexpr (kIsDense && kSrcBytes < 4 && !Item::kConverts) {
      const Unit<kPieceBytes> piece = read_unaligned(shared, start + near * kSrcBytes);
      if (before >= kPieceUnits) return piece;
      return splice(piece, read_unaligned(shared, start + jump + near * kSrcBytes),
                    before * kSrcBytes);
    }
    constexpr int kGatherBytes = Form::kGatherBytes, kTogether = kGatherBytes / kSrcBytes;
    Unit<kSrcBytes> units[kPieceUnits];
    RESTRIDE_UNROLL
    for (int i = 0; i < kPieceUnits; i += kTogether) {
      const int phase = i % Split::kPeriod;
      const int offset = Form::kPiecesAlike ? Near::shared_offset(near) + Near::shared_offset(phase)
                                            : Near::shared_offset(near + phase);
      const int from =
          start + offset + i / Split::kPeriod * Split::kPitch + (uint32(i) < before ? 0 : jump);
      if constexpr (kTogether == 1) {
        units[i] = read_unit(shared, from);
      } else {
        const Unit<kGatherBytes> together = read<kGatherBytes>(shared, from);
        RESTRIDE_UNROLL
        for (int j = 0; j < kTogether; ++j) units[i + j] = get_part<kSrcBytes>(together, j);
      }
    }
    return finish(units);
  }

  // The first `bytes` bytes of one piece, and the rest of another.
  static RESTRIDE_DEVICE Unit<kPieceBytes> splice(Unit<kPieceBytes> first, Unit<kPieceBytes> rest,
                                                  int bytes) {
    RESTRIDE_UNROLL
    for (int w = 0; w < 4; ++w) {
      const int kept = bytes - 4 * w;
      const uint32 mask = kept <= 0 ? 0 : kept >= 4 ? ~0u : (1u << 8 * kept) - 1;
      first.words[w] = (first.words[w] & mask) | (rest.words[w] & ~mask);
    }
    return first;
  }

  // Sixteen consecutive bytes, from the five words that they lie in. Those before the start of
  // shared memory are arbitrary.
  static RESTRIDE_DEVICE Unit<kPieceBytes> read_unaligned(const char* shared, int address) {
    const auto word = [&](int w) {
      const int at = (address & ~3) + 4 * w;
      return read<4>(shared, at < 0 ? 0 : at).words[0];
    };
    Unit<kPieceBytes> piece;
    uint32 low = word(0);
    RESTRIDE_UNROLL
    for (int w = 0; w < 4; ++w) {
      const uint32 high = word(w + 1);
      piece.words[w] = uint32((uint64(high) << 32 | low) >> (address & 3) * 8);
      low = high;
    }
    return piece;
  }
};

}  // namespace restride
