// The few vector operations that the kernels need, for the instruction set being built.
// Everything that includes this lives in the namespace RESTRIDE_ISA, so that the linker never
// takes one set's code for another's.
#pragma once

#include <cstdint>
#include <cstring>

#include "compiler.hpp"
#include "program.hpp"

#if RESTRIDE_VECTOR_BYTES
#include <immintrin.h>
#endif

namespace restride::RESTRIDE_ISA {

// The widest single load or store.
constexpr int kMoveBytes = RESTRIDE_VECTOR_BYTES == 32 ? 32 : 16;

#if RESTRIDE_VECTOR_BYTES

RESTRIDE_INLINE __m128i load16(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

RESTRIDE_INLINE void store(void* to, __m128i value) {
  _mm_storeu_si128(static_cast<__m128i*>(to), value);
}

// Interleaves the Size-byte elements of a and b, within each 16-byte lane.
template <int Size>
RESTRIDE_INLINE void zip(__m128i a, __m128i b, __m128i& low, __m128i& high) {
  if constexpr (Size == 1) low = _mm_unpacklo_epi8(a, b), high = _mm_unpackhi_epi8(a, b);
  if constexpr (Size == 2) low = _mm_unpacklo_epi16(a, b), high = _mm_unpackhi_epi16(a, b);
  if constexpr (Size == 4) low = _mm_unpacklo_epi32(a, b), high = _mm_unpackhi_epi32(a, b);
  if constexpr (Size == 8) low = _mm_unpacklo_epi64(a, b), high = _mm_unpackhi_epi64(a, b);
}

RESTRIDE_INLINE void finish_streaming() { _mm_sfence(); }

#else

RESTRIDE_INLINE void finish_streaming() {}

#endif

#if RESTRIDE_VECTOR_BYTES == 32

RESTRIDE_INLINE __m256i load32(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

RESTRIDE_INLINE __m256i load_lanes(const void* low, const void* high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load16(low)), load16(high), 1);
}

RESTRIDE_INLINE void store(void* to, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}

template <int Size>
RESTRIDE_INLINE void zip(__m256i a, __m256i b, __m256i& low, __m256i& high) {
  if constexpr (Size == 1) low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
  if constexpr (Size == 2) low = _mm256_unpacklo_epi16(a, b), high = _mm256_unpackhi_epi16(a, b);
  if constexpr (Size == 4) low = _mm256_unpacklo_epi32(a, b), high = _mm256_unpackhi_epi32(a, b);
  if constexpr (Size == 8) low = _mm256_unpacklo_epi64(a, b), high = _mm256_unpackhi_epi64(a, b);
}

#endif

template <int Bytes>
RESTRIDE_INLINE void move(char* to, const char* from) {
#if RESTRIDE_VECTOR_BYTES == 32
  // Compilers split a memcpy of this size into 16-byte moves.
  if constexpr (Bytes >= 32) {
    for (int i = 0; i < Bytes; i += 32) store(to + i, load32(from + i));
    return;
  }
#endif
  std::memcpy(to, from, Bytes);
}

// Writes a whole, aligned cache line without reading it first.
RESTRIDE_INLINE void stream_line(char* to, const char* from) {
  for (int i = 0; i < kLineBytes; i += kMoveBytes) {
#if RESTRIDE_VECTOR_BYTES == 32
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i), load32(from + i));
#elif RESTRIDE_VECTOR_BYTES == 16
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), load16(from + i));
#else
    move<kMoveBytes>(to + i, from + i);
#endif
  }
}

}  // namespace restride::RESTRIDE_ISA
