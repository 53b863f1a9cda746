// The workers of the batch kernel. Nothing of a shape is compiled into them.
#pragma once

#include "batch.cuh"

namespace restride::batch {

// Takes any layout. `Item` is a Move or a Convert. A thread loads `Pack` items along the first axis
// for each store, and that axis's extent and strides count whole packs. Unless both arrays are
// `Aligned`, it loads and stores single bytes.
template <int Code, class Item, int Pack, bool Aligned = true>
struct Gather {
  static constexpr int kCode = Code, kSharedBytes = 0;
  static constexpr int kWalkedSides = Item::kHasOffset ? 4 : Item::kHasScale ? 3 : 2;
  static constexpr int kLoadBytes = Aligned ? Item::kSrcBytes : 1;
  static constexpr int kPackBytes = Item::kDstBytes * Pack, kStoreBytes = Aligned ? kPackBytes : 1;

  template <class Memory>
  static RESTRIDE_DEVICE void first_phase(const Work& work, uint32 thread, char*) {
    char* at[kWalkedSides][kUnitsPerThread];
    const int present = work.locate_units(thread, at);
    const auto item = [&](int side, int i, int k) {
      side %= kWalkedSides;
      return at[side][i] + (Pack == 1 ? 0 : k * (work.axis(0).strides[side] / Pack));
    };
    const auto factor = [&](bool exists, int side, int i, int k) {
      return exists ? *reinterpret_cast<const typename Item::Work*>(item(side, i, k)) : 0;
    };
    Unit<kPackBytes> packs[kUnitsPerThread] = {};
    RESTRIDE_UNROLL
    for (int i = 0; i < kUnitsPerThread; ++i) {
      RESTRIDE_UNROLL
      for (int k = 0; k < Pack; ++k) {
        const auto load = [&](int byte) {
          return Memory::template load<kLoadBytes>(item(kSrc, i, k) + byte);
        };
        put_part(packs[i], k,
                 Item::apply(load_in_steps<Item::kSrcBytes, kLoadBytes>(load),
                             factor(Item::kHasScale, kScale, i, k),
                             factor(Item::kHasOffset, kOffset, i, k)));
      }
    }
    RESTRIDE_UNROLL
    for (int i = 0; i < kUnitsPerThread; ++i) {
      RESTRIDE_UNROLL
      for (int part = 0; part < kPackBytes / kStoreBytes; ++part) {
        if (i < present) Memory::store(at[kDst][i] + part, get_part<kStoreBytes>(packs[i], part));
      }
    }
  }
};

// Takes a group with no axes, whose units are bytes. Its sides are aligned alike within a piece.
struct Dense {
  static constexpr int kCode = kDenseCode, kSharedBytes = 0;

  template <class Memory>
  static RESTRIDE_DEVICE void first_phase(const Work& work, uint32 thread, char*) {
    char* const dst = work.address(kDst);
    const char* const src = work.address(kSrc);
    const uint32 bytes = work.entry->units;
    const uint32 head = uint32(-reinterpret_cast<uint64>(dst)) % kPieceBytes;
    const uint32 end = bytes < head ? head : bytes - (bytes - head) % kPieceBytes;
    constexpr uint32 kStep = kThreads * kPieceBytes;
    const uint32 first = head + work.block * kDensePiecesPerThread * kStep + thread * kPieceBytes;
    Unit<kPieceBytes> pieces[kDensePiecesPerThread] = {};
    RESTRIDE_UNROLL
    for (int i = 0; i < kDensePiecesPerThread; ++i) {
      if (first + i * kStep < end)
        pieces[i] = Memory::template load<kPieceBytes>(src + first + i * kStep);
    }
    RESTRIDE_UNROLL
    for (int i = 0; i < kDensePiecesPerThread; ++i) {
      if (first + i * kStep < end) Memory::store(dst + first + i * kStep, pieces[i]);
    }
    if (work.block > 0) return;
    const uint32 edge = thread < head ? thread : end + (thread - head);
    if (edge < bytes) Memory::store(dst + edge, Memory::template load<1>(src + edge));
  }
};

// Transposes a tile through shared memory. Its runs lie along the first axis, which is the
// destination's fastest, and its rows along the second, the source's. A word is `Pack` items, on
// both sides. It may reach from one run into the next, if that follows it in the destination.
template <int Code, int ItemBytes, int Pack>
struct Transpose {
  static constexpr int kCode = Code, kWordBytes = ItemBytes * Pack;
  static constexpr int kWordsPerThread = kWordBytes <= 4 ? 16 : 64 / kWordBytes;
  // Each row, of eight words or more, is padded by one.
  static constexpr int kSharedBytes = kThreads * kWordsPerThread / 8 * 9 * kWordBytes;

  // One side of the tile. Its origin and its lists start at the tile's corner.
  struct Place {
    char* origin;
    uint32 counts[2];
    int64 strides[2];
    const int64* lists[2];

    template <bool MayBeListed>
    RESTRIDE_DEVICE int64 offset(int a, uint32 index) const {
      return MayBeListed && lists[a] ? lists[a][index] * strides[a] : index * strides[a];
    }
  };

  static RESTRIDE_DEVICE Place place_on(Side side, const Work& work) {
    const uint32 sizes[2] = {work.entry->tile_run, uint32(Pack) << work.entry->tile_row_shift};
    uint32 number[1] = {work.block};
    char* at[2][1] = {{work.address(kDst)}, {work.address(kSrc)}};
    Place place;
    RESTRIDE_UNROLL
    for (int a = 0; a < 2; ++a) {
      const Axis& axis = work.axis(a);
      const uint32 start = split(axis, number[0]) * sizes[a], left = axis.whole - start;
      place.counts[a] = left < sizes[a] ? left : sizes[a];
      place.strides[a] = axis.strides[side];
      if ((place.lists[a] = work.list(a, side))) {
        place.lists[a] += start;
      } else {
        at[side][0] += start * place.strides[a];
      }
    }
    work.locate(2, number, at);
    place.origin = at[side][0];
    return place;
  }

  template <class Memory>
  static RESTRIDE_DEVICE void first_phase(const Work& work, uint32 thread, char* shared) {
    const Place src = place_on(kSrc, work);
    // A row has at most one word for each thread, so a thread keeps its place along the rows.
    const uint32 shift = work.entry->tile_row_shift, word = thread & ((1u << shift) - 1);
    if (word * Pack >= src.counts[1]) return;
    const uint32 first_row = thread >> shift, row_step = kThreads >> shift;
    const char* const column = src.origin + src.template offset<false>(1, word * Pack);
    Unit<kWordBytes> words[kWordsPerThread];
    if (src.lists[0] || first_row + (kWordsPerThread - 1) * row_step >= src.counts[0]) {
      RESTRIDE_UNROLL
      for (int i = 0; i < kWordsPerThread; ++i) {
        const uint32 row = first_row + i * row_step;
        const uint32 present = row < src.counts[0] ? row : src.counts[0] - 1;
        words[i] =
            Memory::template load<kWordBytes>(column + src.template offset<true>(0, present));
      }
    } else {
      const char* from = column + first_row * src.strides[0];
      RESTRIDE_UNROLL
      for (int i = 0; i < kWordsPerThread; ++i, from += row_step * src.strides[0]) {
        words[i] = Memory::template load<kWordBytes>(from);
      }
    }
    auto* const to = reinterpret_cast<Unit<kWordBytes>*>(shared) + thread + first_row;
    RESTRIDE_UNROLL
    for (int i = 0; i < kWordsPerThread; ++i) to[i * (kThreads + row_step)] = words[i];
  }

  template <class Memory>
  static RESTRIDE_DEVICE void second_phase(const Work& work, uint32 thread, const char* shared) {
    const Place dst = place_on(kDst, work);
    const uint32 run = work.entry->tile_run, multiplier = work.entry->tile_run_multiplier;
    const uint32 pitch = ((1u << work.entry->tile_row_shift) + 1) * Pack;
    const auto* const items = reinterpret_cast<const Unit<ItemBytes>*>(shared);
    const auto row_of = [=](uint32 number) { return uint32(uint64(number) * multiplier >> 32); };
    const auto gather = [=](uint32 in_run, uint32 in_row, bool may_wrap) {
      Unit<kWordBytes> word{};
      RESTRIDE_UNROLL
      for (int k = 0; k < Pack; ++k) {
        put_part(word, k, items[in_run * pitch + in_row]);
        if (++in_run == run && may_wrap) in_run = 0, ++in_row;
      }
      return word;
    };
    const bool is_listed = dst.lists[0] || dst.lists[1];
    const uint32 row_step = row_of(kThreads * Pack), end = run * dst.counts[1];

    if (!is_listed && row_step * run == kThreads * Pack && run % Pack == 0) {
      // A thread keeps its place along the runs.
      const uint32 first_row = row_of(thread * Pack), in_run = thread * Pack - first_row * run;
      if (in_run >= dst.counts[0]) return;
      char* to = dst.origin + in_run * dst.strides[0] + first_row * dst.strides[1];
      RESTRIDE_UNROLL
      for (int i = 0; i < kWordsPerThread; ++i, to += row_step * dst.strides[1]) {
        const uint32 in_row = first_row + i * row_step;
        if (in_row < dst.counts[1]) Memory::store(to, gather(in_run, in_row, false));
      }
    } else if (!is_listed && dst.counts[0] == run && dst.strides[0] == ItemBytes &&
               dst.strides[1] == run * ItemBytes) {
      // The runs follow each other.
      RESTRIDE_UNROLL
      for (int i = 0; i < kWordsPerThread; ++i) {
        const uint32 number = (thread + i * kThreads) * Pack, in_row = row_of(number);
        if (number >= end) break;
        Memory::store(dst.origin + number * ItemBytes, gather(number - in_row * run, in_row, true));
      }
    } else {
      RESTRIDE_KEEP_LOOP
      for (uint32 number = thread * Pack; number < end; number += kThreads * Pack) {
        const uint32 in_row = row_of(number), in_run = number - in_row * run;
        if (in_run >= dst.counts[0]) continue;
        const int64 at =
            dst.template offset<true>(0, in_run) + dst.template offset<true>(1, in_row);
        Memory::store(dst.origin + at, gather(in_run, in_row, false));
      }
    }
  }
};

}  // namespace restride::batch
