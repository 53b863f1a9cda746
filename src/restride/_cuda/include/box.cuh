// The box kernel. One block copies one box, in two phases:
//   load:  fetch the box's source rows into shared memory, as aligned 16-byte pieces;
//   store: gather each aligned 16-byte piece of the destination from there, and store it whole.
//
// A row's pitch in shared memory equals its source stride modulo 16, so pieces stay aligned on
// both sides and a unit's shared address is linear in its indices. The box is compiled in; the
// arrays' extents and strides are arguments. Unaligned runs cost extra, as the units before their
// first whole piece and after their last are stored one by one.
#pragma once

#include "grid.cuh"

namespace restride {

constexpr int kPieceBytes = 16;

template <int Extent, int Pitch>
struct Axis {};

// Some axes of a box, fastest first, with their pitches in shared memory.
template <class... All>
struct Axes {
  static constexpr int kRank = 0, kCount = 1;
  static RESTRIDE_DEVICE int shared_offset(uint32) { return 0; }
  template <class Index>
  static RESTRIDE_DEVICE Index global_offset(uint32, const Index*) {
    return 0;
  }
};

template <int Extent, int Pitch, class... Rest>
struct Axes<Axis<Extent, Pitch>, Rest...> {
  using Slower = Axes<Rest...>;
  static constexpr int kRank = 1 + Slower::kRank, kCount = Extent * Slower::kCount;
  static constexpr int kExtent = Extent, kPitch = Pitch;

  static RESTRIDE_DEVICE uint32 index(uint32 number) {
    return kRank == 1 ? number : number % Extent;
  }
  static RESTRIDE_DEVICE int shared_offset(uint32 number) {
    return int(index(number)) * Pitch + Slower::shared_offset(number / Extent);
  }
  template <class Index>
  static RESTRIDE_DEVICE Index global_offset(uint32 number, const Index* strides) {
    return Index(index(number)) * strides[0] + Slower::global_offset(number / Extent, strides + 1);
  }
};

// restride._plan.device.BoxForm explains the members of Form.
template <class Index, int Capacity, class Form>
struct BoxKernel {
  using Rows = typename Form::Rows;
  using Run = typename Form::Run;
  using Runs = typename Form::Runs;
  static constexpr int kThreads = Form::kThreads, kSharedBytes = Form::kSharedBytes;
  static constexpr int kUnitBytes = Form::kUnitBytes, kPieceUnits = kPieceBytes / kUnitBytes;
  static constexpr int kRunBytes = Run::kCount * kUnitBytes;

  struct Arguments {
    Index src_low, src_high;  // the source's span, from its first item
    Index row_strides[Rows::kRank + 1];
    Index run_strides[Runs::kRank + 1];
    Grid<Index, Capacity> grid;
  };

  struct Block {
    Index first_row;  // from the source's first item
    int lead;         // the bytes from a piece boundary to the first row
    char* dst;
  };

  static RESTRIDE_DEVICE Block locate(uint32 block, char* dst, const char* src,
                                      const Arguments& arguments) {
    uint32 number[] = {block};
    Offsets<Index> at[1];
    arguments.grid.template locate<true>(number, at);
    const Index first_row = at[0].src + Form::kRowOffset;
    return {first_row, lead_of(src + first_row), dst + at[0].dst};
  }

  template <class Memory>
  static RESTRIDE_DEVICE void load(const Block& block, uint32 thread, char* shared, const char* src,
                                   const Arguments& arguments) {
    constexpr int kLongestLead = Form::kRowsAligned ? 0 : kPieceBytes - kUnitBytes;
    constexpr int kRowPieces = (kLongestLead + Form::kRowBytes + kPieceBytes - 1) / kPieceBytes;
    constexpr bool kWholePieces = Form::kRowsAligned && Form::kRowBytes % kPieceBytes == 0;
    for_each_slot<Rows::kCount * kRowPieces>(thread, [&](uint32 slot) {
      const uint32 row = slot / kRowPieces;
      const Index row_start = block.first_row + Rows::global_offset(row, arguments.row_strides);
      const int in_row = int(slot % kRowPieces) * kPieceBytes - lead_of(src + row_start);
      if (!kWholePieces && in_row >= Form::kRowBytes) return;
      const Index from = row_start + in_row;
      char* const to = shared + swizzle(block.lead + Rows::shared_offset(row) + in_row);
      if (kWholePieces || (from >= arguments.src_low && from + kPieceBytes <= arguments.src_high)) {
        Memory::start_load(to, src + from);
      } else {
        load_within_span<Memory>(to, src, from, arguments);
      }
    });
    Memory::finish_loads();
  }

  template <class Memory>
  static RESTRIDE_DEVICE void store(const Block& block, uint32 thread, const char* shared,
                                    const Arguments& arguments) {
    constexpr int kRunPieces = kRunBytes / kPieceBytes;
    const int origin = block.lead - Form::kRowOffset;

    for_each_slot<Runs::kCount * kRunPieces>(thread, [&](uint32 slot) {
      const uint32 run = slot / kRunPieces, piece = slot % kRunPieces;
      char* const to = block.dst + Runs::global_offset(run, arguments.run_strides);
      const uint32 unit = head_units(to) + piece * kPieceUnits;
      if (!Form::kRunsAligned && unit + kPieceUnits > Run::kCount) return;
      Memory::store(to + unit * kUnitBytes,
                    gather(shared, origin + Runs::shared_offset(run), unit));
    });

    constexpr int kEdgeUnits = Run::kCount % kPieceUnits + (Form::kRunsAligned ? 0 : kPieceUnits);
    if constexpr (kEdgeUnits > 0) {
      for_each_slot<Runs::kCount * kEdgeUnits>(thread, [&](uint32 slot) {
        const uint32 run = slot / kEdgeUnits, edge = slot % kEdgeUnits;
        char* const to = block.dst + Runs::global_offset(run, arguments.run_strides);
        const uint32 head = head_units(to);
        const uint32 unit =
            edge + (edge < head ? 0 : (Run::kCount - head) / kPieceUnits * kPieceUnits);
        if (unit >= Run::kCount) return;
        const int from = origin + Runs::shared_offset(run) + Run::shared_offset(unit);
        Memory::store(to + unit * kUnitBytes, read<kUnitBytes>(shared, from));
      });
    }
  }

#ifdef __CUDACC__
  static RESTRIDE_DEVICE void run(char* dst, const char* src, const Arguments& arguments) {
    __shared__ __align__(128) char shared[kSharedBytes];
    const Block block = locate(blockIdx.x, dst, src, arguments);
    load<GlobalMemory>(block, threadIdx.x, shared, src, arguments);
    __syncthreads();
    store<GlobalMemory>(block, threadIdx.x, shared, arguments);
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

  // The units of a run before its first whole piece.
  static RESTRIDE_DEVICE uint32 head_units(const char* run) {
    return Form::kRunsAligned ? 0
                              : uint32(-reinterpret_cast<uint64>(run)) % kPieceBytes / kUnitBytes;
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

  // A piece at either end of the source, part of which lies outside it.
  template <class Memory>
  static RESTRIDE_DEVICE void load_within_span(char* to, const char* src, Index from,
                                               const Arguments& arguments) {
#ifdef __CUDACC__
#pragma unroll 1
#endif
    for (int byte = 0; byte < kPieceBytes; byte += kUnitBytes) {
      if (from + byte >= arguments.src_low && from + byte < arguments.src_high) {
        *reinterpret_cast<Unit<kUnitBytes>*>(to + byte) =
            Memory::template load<kUnitBytes>(src + from + byte);
      }
    }
  }

  // The piece that starts at unit `first` of the run whose shared address is `run`.
  static RESTRIDE_DEVICE Unit<kPieceBytes> gather(const char* shared, int run, uint32 first) {
    const int start = run + Run::shared_offset(first);
    if constexpr (kUnitBytes < 4 && Run::kPitch == kUnitBytes && Run::kExtent >= 8 * kPieceUnits) {
      if (Run::index(first) + kPieceUnits <= Run::kExtent) return read_unaligned(shared, start);
    }
    Unit<kPieceBytes> piece{};
    RESTRIDE_UNROLL
    for (int i = 0; i < kPieceUnits; ++i) {
      const int from =
          Form::kPiecesAlike ? start + Run::shared_offset(i) : run + Run::shared_offset(first + i);
      const Unit<kUnitBytes> unit = read<kUnitBytes>(shared, from);
      if constexpr (kUnitBytes < 4) {
        piece.words[i * kUnitBytes / 4] += uint32(unit.words[0]) << i * kUnitBytes % 4 * 8;
      } else {
        RESTRIDE_UNROLL
        for (int w = 0; w < kUnitBytes / 4; ++w)
          piece.words[i * kUnitBytes / 4 + w] = unit.words[w];
      }
    }
    return piece;
  }

  // Sixteen consecutive bytes, from the five words that they lie in.
  static RESTRIDE_DEVICE Unit<kPieceBytes> read_unaligned(const char* shared, int address) {
    Unit<kPieceBytes> piece;
    uint32 low = read<4>(shared, address & ~3).words[0];
    RESTRIDE_UNROLL
    for (int w = 0; w < 4; ++w) {
      const uint32 high = read<4>(shared, (address & ~3) + 4 * (w + 1)).words[0];
      piece.words[w] = uint32((uint64(high) << 32 | low) >> (address & 3) * 8);
      low = high;
    }
    return piece;
  }
};

}  // namespace restride
