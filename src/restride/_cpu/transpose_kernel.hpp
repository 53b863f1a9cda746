// Transposes cells in registers: load n rows of 16 bytes, interleave them log2(n) times, and
// store n rows. A 32-byte register carries two cells that are neighbours in the destination.
// `across` lists elements that are consecutive in the source, `inner` those that are consecutive
// in the destination, so either may span several axes. Last cells slide back to be full.
#pragma once

#include "simd.hpp"

namespace restride::RESTRIDE_ISA {

#if RESTRIDE_VECTOR_BYTES

template <int Size, class Vector, int Count>
RESTRIDE_INLINE void transpose_lanes(Vector (&rows)[Count]) {
  RESTRIDE_UNROLL
  for (int round = 1; round < Count; round *= 2) {
    Vector zipped[Count];
    RESTRIDE_UNROLL
    for (int i = 0; i < Count / 2; ++i) {
      zip<Size>(rows[i], rows[i + Count / 2], zipped[2 * i], zipped[2 * i + 1]);
    }
    RESTRIDE_UNROLL
    for (int i = 0; i < Count; ++i) rows[i] = zipped[i];
  }
}

#endif

template <int Size>
struct SquareCell {
  static constexpr int kAcross = 16 / Size, kInner = kAcross;

  static RESTRIDE_INLINE void copy(char* out, const Offsets* across, const char* in,
                                   const Offsets* inner) {
#if RESTRIDE_VECTOR_BYTES
    __m128i rows[kAcross];
    RESTRIDE_UNROLL
    for (int i = 0; i < kAcross; ++i) rows[i] = load16(in + inner[i].src);
    transpose_lanes<Size>(rows);
    RESTRIDE_UNROLL
    for (int i = 0; i < kAcross; ++i) store(out + across[i].dst, rows[i]);
#else
    char cell[kAcross][kInner * Size];
    for (int j = 0; j < kInner; ++j) {
      const char* row = in + inner[j].src;
      for (int i = 0; i < kAcross; ++i) move<Size>(&cell[i][j * Size], row + i * Size);
    }
    for (int i = 0; i < kAcross; ++i) move<16>(out + across[i].dst, cell[i]);
#endif
  }
};

#if RESTRIDE_VECTOR_BYTES == 32

template <int Size>
struct WideCell {
  static constexpr int kAcross = 16 / Size, kInner = 2 * kAcross;

  static RESTRIDE_INLINE void copy(char* out, const Offsets* across, const char* in,
                                   const Offsets* inner) {
    __m256i rows[kAcross];
    RESTRIDE_UNROLL
    for (int i = 0; i < kAcross; ++i) {
      rows[i] = load_lanes(in + inner[i].src, in + inner[i + kAcross].src);
    }
    transpose_lanes<Size>(rows);
    RESTRIDE_UNROLL
    for (int i = 0; i < kAcross; ++i) store(out + across[i].dst, rows[i]);
  }
};

// Three-byte pixels travel as four bytes. Each load runs four bytes past its pixels, so the
// source must be staged.
struct PixelCell {
  static constexpr int kAcross = 4, kInner = 8;

  static RESTRIDE_INLINE void copy(char* out, const Offsets* across, const char* in,
                                   const Offsets* inner) {
    const __m256i spread = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0));
    const __m256i close_bytes = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
    const __m256i close_lanes = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);
    __m256i rows[kAcross];
    RESTRIDE_UNROLL
    for (int i = 0; i < kAcross; ++i) {
      rows[i] =
          _mm256_shuffle_epi8(load_lanes(in + inner[i].src, in + inner[i + kAcross].src), spread);
    }
    transpose_lanes<4>(rows);
    RESTRIDE_UNROLL
    for (int i = 0; i < kAcross; ++i) {
      const __m256i pixels =
          _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(rows[i], close_bytes), close_lanes);
      char* to = out + across[i].dst;
      store(to, _mm256_castsi256_si128(pixels));
      _mm_storel_epi64(reinterpret_cast<__m128i*>(to + 16), _mm256_extracti128_si256(pixels, 1));
    }
  }
};

#endif

// Calls `use` with 0, Step, 2 * Step, ... and at last with count - Step.
template <int Step, class Use>
RESTRIDE_INLINE void slide(int64_t count, Use use) {
  const int64_t last = count - Step;
  for (int64_t next = 0; next < count; next += Step) use(next < last ? next : last);
}

template <class Cell>
void transpose_slab(const Program& program, char* out, const char* in) {
  const Offsets *across = program.across.data(), *inner = program.inner.data();
  const int64_t across_count = program.across.size(), inner_count = program.inner.size();
  const Offsets *outer = program.outer.data(), *outer_end = outer + program.outer.size();
  slide<Cell::kAcross>(across_count, [=](int64_t i) {
    // Local copies stay in registers, where the stores could otherwise alias the tables.
    Offsets columns[Cell::kAcross];
    RESTRIDE_UNROLL
    for (int k = 0; k < Cell::kAcross; ++k) columns[k] = across[i + k];
    const char* column = in + columns[0].src;
    if (inner_count == Cell::kInner) {
      for (const Offsets* start = outer; start != outer_end; ++start) {
        Cell::copy(out + start->dst, columns, column + start->src, inner);
      }
      return;
    }
    for (const Offsets* start = outer; start != outer_end; ++start) {
      char* to = out + start->dst;
      const char* from = column + start->src;
      slide<Cell::kInner>(
          inner_count, [&](int64_t j) { Cell::copy(to + inner[j].dst, columns, from, inner + j); });
    }
  });
}

using SlabKernel = void (*)(const Program&, char* out, const char* in);

template <int Size>
SlabKernel widest_transpose([[maybe_unused]] const Program& program) {
#if RESTRIDE_VECTOR_BYTES == 32
  if (program.inner.size() >= WideCell<Size>::kInner) return transpose_slab<WideCell<Size>>;
#endif
  return transpose_slab<SquareCell<Size>>;
}

inline SlabKernel choose_transpose(const Program& program) {
  switch (program.plan.itemsize) {
    case 1:
      return widest_transpose<1>(program);
    case 2:
      return widest_transpose<2>(program);
#if RESTRIDE_VECTOR_BYTES == 32
    case 3:
      return transpose_slab<PixelCell>;
#endif
    case 4:
      return widest_transpose<4>(program);
    default:
      return widest_transpose<8>(program);
  }
}

}  // namespace restride::RESTRIDE_ISA
