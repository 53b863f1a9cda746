// What a kernel does to each unit between its load and its store: move it, or convert it.
#pragma once

#include "grid.cuh"
#include "limits.cuh"

namespace restride {

// A conversion's scale or offset. Each kernel says which axes the strides belong to.
template <class Work, class Index, int Rank>
struct Factor {
  int64 first;    // the address of the first value, or its place in `values`
  int64 travels;  // the values came from the host, with the launch
  char values[kMaxFactorBytes];
  Index strides[Rank];

  RESTRIDE_DEVICE Index stride(int axis) const { return strides[axis]; }
  RESTRIDE_DEVICE const char* address(Index offset) const {
    return (travels ? values + first : reinterpret_cast<const char*>(first)) + offset;
  }
  RESTRIDE_DEVICE Work at(Index offset) const {
    return *reinterpret_cast<const Work*>(address(offset));
  }
};

template <class Work, class Index>
struct NoFactor {
  RESTRIDE_DEVICE Index stride(int) const { return 0; }
  RESTRIDE_DEVICE const char* address(Index) const { return nullptr; }
  RESTRIDE_DEVICE Work at(Index) const { return 0; }
};

template <bool Condition, class Then, class Else>
struct Either {
  using Type = Then;
};
template <class Then, class Else>
struct Either<false, Then, Else> {
  using Type = Else;
};

template <bool Exists, class Work, class Index, int Rank>
using FactorIf = typename Either<Exists, Factor<Work, Index, Rank>, NoFactor<Work, Index>>::Type;

// With 0 bytes, each launch gives the size.
template <int Bytes>
struct Move {
  using Work = int;
  static constexpr int kSrcBytes = Bytes, kDstBytes = Bytes;
  static constexpr bool kConverts = false, kHasScale = false, kHasOffset = false;
  static constexpr bool kTakesPairs = false;

  template <class Bits>
  static RESTRIDE_DEVICE Bits apply(const Bits& bits, Work, Work) {
    return bits;
  }
};

// The Converter is one of _base/values.hpp.
template <class Converter>
struct Convert {
  using Work = typename Converter::Factor;
  using From = typename Converter::From;
  static constexpr int kSrcBytes = sizeof(From), kDstBytes = sizeof(typename Converter::To);
  static constexpr bool kConverts = true, kTakesPairs = Converter::kTakesPairs;
  static constexpr bool kHasScale = Converter::kHasScale, kHasOffset = Converter::kHasOffset;

  static RESTRIDE_DEVICE Unit<kDstBytes> apply(Unit<kSrcBytes> bits, Work scale, Work offset) {
    return recast<Unit<kDstBytes>>(Converter::apply(recast<From>(bits), scale, offset));
  }

  static RESTRIDE_DEVICE auto apply_to_pair(const Unit<kSrcBytes>* bits, const Work (&scales)[2],
                                            const Work (&offsets)[2]) {
    const From from[] = {recast<From>(bits[0]), recast<From>(bits[1])};
    return recast<Unit<2 * kDstBytes>>(Converter::apply_to_pair(from, scales, offsets));
  }

 private:
  template <class To, class From>
  static RESTRIDE_DEVICE To recast(From from) {
    union {
      From from;
      To to;
    } both{from};
    return both.to;
  }
};

// Treats `whole` as an array of parts. A part is put only where there are still zeros.
template <int Bytes, int WholeBytes>
RESTRIDE_DEVICE void put_part(Unit<WholeBytes>& whole, int number, const Unit<Bytes>& part) {
  if constexpr (Bytes < 4) {
    whole.words[number * Bytes / 4] += uint32(part.words[0]) << number * Bytes % 4 * 8;
  } else {
    RESTRIDE_UNROLL
    for (int w = 0; w < Bytes / 4; ++w) whole.words[number * Bytes / 4 + w] = part.words[w];
  }
}

template <int Bytes, int WholeBytes>
RESTRIDE_DEVICE Unit<Bytes> get_part(const Unit<WholeBytes>& whole, int number) {
  Unit<Bytes> part;
  if constexpr (Bytes < 4) {
    part.words[0] = whole.words[number * Bytes / 4] >> number * Bytes % 4 * 8;
  } else {
    RESTRIDE_UNROLL
    for (int w = 0; w < Bytes / 4; ++w) part.words[w] = whole.words[number * Bytes / 4 + w];
  }
  return part;
}

// The results for consecutive units, as one.
template <class Item, int Count, class Scales, class Offsets>
RESTRIDE_DEVICE auto apply_to_all(const Unit<Item::kSrcBytes> (&units)[Count], const Scales& scales,
                                  const Offsets& offsets) {
  Unit<Count * Item::kDstBytes> whole{};
  RESTRIDE_UNROLL
  for (int i = 0; i < Count; ++i) {
    if constexpr (!Item::kTakesPairs) {
      put_part(whole, i, Item::apply(units[i], scales[i], offsets[i]));
    } else if (i % 2 == 0) {
      put_part(
          whole, i / 2,
          Item::apply_to_pair(units + i, {scales[i], scales[i + 1]}, {offsets[i], offsets[i + 1]}));
    }
  }
  return whole;
}

// A unit whose address is aligned only to `Step` bytes. `load` takes an offset within it.
template <int Bytes, int Step, class Load>
RESTRIDE_DEVICE Unit<Bytes> load_in_steps(Load load) {
  Unit<Bytes> unit{};
  RESTRIDE_UNROLL
  for (int i = 0; i < Bytes / Step; ++i) put_part<Step>(unit, i, load(i * Step));
  return unit;
}

}  // namespace restride
