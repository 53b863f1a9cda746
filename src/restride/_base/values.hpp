// The values that a conversion gives, for the CPU and the GPU alike. docs/converting.md has them as
// a table.
//
// An element is loaded into one of four *carriers* (int, long long, float, double), scaled and
// rounded there, and stored. Nothing branches on a value, so a compiler can vectorise loops of
// these functions. The host's compiler must not fuse a multiply with an add, and the thread must be
// in the default floating-point mode.
#pragma once

#include "rule.hpp"

namespace restride::values {

template <bool Condition, class Then, class Else>
struct Choice {
  using type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choice<Condition, Then, Else>::type;

template <int Size>
using Unsigned = If<Size <= 2, If<Size == 1, unsigned char, unsigned short>,
                    If<Size == 4, unsigned, unsigned long long>>;
template <int Size>
using Signed = If<Size <= 2, If<Size == 1, signed char, short>, If<Size == 4, int, long long>>;

// A real element, or one part of a complex one, as it lies in memory.
template <Type T>
using Bits = Unsigned<itemsize_of(real_type(T))>;

template <Type T>
using Integer = If<T % 2 == kInt8 % 2, Signed<itemsize_of(T)>, Unsigned<itemsize_of(T)>>;

// The carrier that kInt32, kInt64, kFloat32 or kFloat64 names.
template <Type T>
using Native = If<is_integer(T), If<T == kInt32, int, long long>, If<T == kFloat32, float, double>>;

template <class To, class From>
RESTRIDE_SCALAR To reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

// Both let a NaN through.
template <class T>
RESTRIDE_SCALAR T at_least(T value, T bound) {
  return bound > value ? bound : value;
}
template <class T>
RESTRIDE_SCALAR T at_most(T value, T bound) {
  return bound < value ? bound : value;
}

template <class T>
RESTRIDE_SCALAR T swap_bytes(T bits) {
  if constexpr (sizeof(T) == 1) {
    return bits;
  } else {
    using Half = Unsigned<sizeof(T) / 2>;
    return T(T(swap_bytes(Half(bits))) << 4 * sizeof(T) | swap_bytes(Half(bits >> 4 * sizeof(T))));
  }
}

// A float of 8 or 16 bits. Codes leave out the sign.
template <Type T>
struct SmallFloat {
  static constexpr int kBits = 8 * itemsize_of(T);
  static constexpr int kMantissa = T == kFloat16        ? 10
                                   : T == kBfloat16     ? 7
                                   : T == kFloat8E4m3fn ? 3
                                                        : 2;
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr int kSign = 1 << (kBits - 1), kNan = kSign - 1;
  // The code after the largest finite one: infinity, or NaN where there is none.
  static constexpr int kOverflow = T == kFloat8E4m3fn ? kNan : kSign - (1 << kMantissa);
  // What turns its exponent into a float's.
  static constexpr int kRebias = (128 - (kSign >> (kMantissa + 1))) << 23;
  static constexpr int kLeastNormal = kRebias + (1 << 23), kInfinity = 0x7f800000;

  static RESTRIDE_SCALAR float decode(unsigned bits) {
    if constexpr (T == kBfloat16) return reinterpret<float>(bits << 16);
#ifdef __CUDA_ARCH__
    if constexpr (kIsInHardware) return decode_in_hardware(bits, 0);
#endif
    const int code = bits & kNan, normal = (code << kDropped) + kRebias;
    const float subnormal =
        reinterpret<float>(normal + (1 << 23)) - reinterpret<float>(kLeastNormal);
    int magnitude = normal < kLeastNormal ? reinterpret<int>(subnormal) : normal;
    magnitude |= code >= kOverflow ? kInfinity : 0;
    return reinterpret<float>(magnitude | (bits & kSign) << (32 - kBits));
  }

  static RESTRIDE_SCALAR unsigned encode(float value, bool saturates) {
#ifdef __CUDA_ARCH__
    if constexpr (kIsInHardware) return encode_in_hardware(value, 0, saturates);
#endif
    if constexpr (T == kBfloat16) {
      const float highest = reinterpret<float>((kOverflow - 1) << kDropped);
      const unsigned bits =
          reinterpret<unsigned>(saturates ? at_most(at_least(value, -highest), highest) : value);
      return (value == value ? bits + 0x7fff + (bits >> 16 & 1) : ~0u) >> 16;
    } else {
      const unsigned bits = reinterpret<unsigned>(value);
      const int magnitude = bits & 0x7fffffff;
      const int clamped = at_most(magnitude, ((kOverflow - saturates) << kDropped) + kRebias);
      // The last place of `large` is worth that of the result, so adding it rounds. It starts with
      // the result's exponent in its low bits, and so the sum ends with the whole code there.
      const int exponent = at_least(clamped & kInfinity, kLeastNormal);
      const int large =
          exponent + (exponent >> kDropped) + ((kDropped << 23) - (kLeastNormal >> kDropped));
      const int code = reinterpret<int>(reinterpret<float>(clamped) + reinterpret<float>(large));
      const bool is_nan = (kOverflow != kNan || saturates) && magnitude > kInfinity;
      return ((is_nan ? kNan : code) & kNan) | (bits >> (32 - kBits) & kSign);
    }
  }

#ifdef __CUDA_ARCH__
  static constexpr bool kIsInHardware = __CUDA_ARCH__ >= (kBits == 8       ? 890
                                                          : T == kBfloat16 ? 800
                                                                           : 0);

  // The instructions for 8 bits work on pairs. `which` picks one of a pair of float8_e4m3fn.
  static RESTRIDE_SCALAR float decode_in_hardware(unsigned short bits, int which) {
    if constexpr (T == kFloat8E5m2) bits <<= 8;
    if constexpr (T == kFloat8E4m3fn) {
      unsigned halves;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bits));
      bits = halves >> 16 * which;
    }
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  // The instructions for 8 bits always saturate, and put `next` in the second byte. Those for 16
  // do neither.
  static RESTRIDE_SCALAR unsigned encode_in_hardware(float value, float next, bool saturates) {
    unsigned short code;
    if constexpr (kBits == 16) {
      const float highest = T == kFloat16 ? 0x1.ffcp15f : 0x1.fep127f;
      if (saturates) value = at_most(at_least(value, -highest), highest);
      if constexpr (T == kFloat16) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
      if constexpr (T == kBfloat16) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(value));
      return code;
    } else if constexpr (T == kFloat8E4m3fn) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(code) : "f"(value), "f"(next));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(code) : "f"(value), "f"(next));
    }
    unsigned codes = code;
    if (!saturates && overflows(value)) codes += 1;
    if (!saturates && overflows(next)) codes += 1 << 8;
    return codes;
  }

  static RESTRIDE_SCALAR bool overflows(float value) {
    return T == kFloat8E4m3fn ? fabsf(value) > 464 : fabsf(value) >= 61440;
  }
#endif
};

// These two round to odd: inexact results have their last bit set. Rounding that again, to two or
// more bits fewer, gives what one rounding of the exact value would.
RESTRIDE_SCALAR float to_odd_float(double value) {
  const float nearest = float(value);
  const long long exact = reinterpret<long long>(value) & ~0ull >> 1;
  const long long rounded = reinterpret<long long>(double(nearest)) & ~0ull >> 1;
  return reinterpret<float>((reinterpret<unsigned>(nearest) - (rounded > exact && value == value)) |
                            (rounded != exact));
}

template <class Long>
RESTRIDE_SCALAR double to_odd_double(Long value) {
  const unsigned long long bits = value, odd = (bits | ((bits & 2047) + 2047)) & ~2047ull;
  const bool fits = bits + (Long(-1) < 0 ? 1ull << 52 : 0) < 1ull << 53;
  return double(fits ? value : Long(odd));
}

RESTRIDE_SCALAR constexpr Type carrier_of(Rule rule) {
  const Type src = rule.src_type, dst = rule.dst_type;
  if (rule.has_factor[0] || rule.has_factor[1] || !is_integer(src) || !is_integer(dst)) {
    return working_type(src, dst);
  }
  const bool compares_uint32 = rule.saturates && (src == kUint32 || dst == kUint32);
  return src >= kInt64 || dst >= kInt64 || compares_uint32 ? kInt64 : kInt32;
}

// Whether a 64-bit integer, which its carrier may not hold, is bound for a clamp or a rounding
// that must come out as if it did.
RESTRIDE_SCALAR constexpr bool stands_in(Rule rule) {
  if (rule.has_factor[0] || rule.has_factor[1]) return false;
  if (!is_integer(rule.dst_type)) return real_type(rule.dst_type) != kFloat64;
  return rule.saturates;
}

template <Type Src, class Carrier>
RESTRIDE_SCALAR Carrier load(Bits<Src> bits, bool stands_in) {
  constexpr bool kIsFloat = Carrier(0.5) != 0;
  if constexpr (Src == kBool) {
    return Carrier(int(at_most<Bits<Src>>(bits, 1)));
  } else if constexpr (Src == kUint64 && !kIsFloat) {
    return Carrier(stands_in ? at_most(bits, ~0ull >> 1) : bits);
  } else if constexpr ((Src == kInt64 || Src == kUint64) && kIsFloat) {
    return stands_in ? to_odd_double(Integer<Src>(bits)) : double(Integer<Src>(bits));
  } else if constexpr (is_integer(Src)) {
    return Carrier(Integer<Src>(bits));
  } else if constexpr (sizeof bits <= 2) {
    return SmallFloat<Src>::decode(bits);
  } else {
    return reinterpret<Native<real_type(Src)>>(bits);
  }
}

#ifdef __CUDA_ARCH__
RESTRIDE_SCALAR float multiply(float a, float b) { return __fmul_rn(a, b); }
RESTRIDE_SCALAR double multiply(double a, double b) { return __dmul_rn(a, b); }
#else
template <class Float>
RESTRIDE_SCALAR Float multiply(Float a, Float b) {
  return a * b;
}
#endif

// Storing an integer cuts off the fraction, so kTrunc has nothing to do.
template <class Float>
RESTRIDE_SCALAR Float round_to_whole(Float value, Rounding rounding) {
  if (rounding == kTrunc) return value;
#ifdef __CUDA_ARCH__
  return rounding == kFloor ? floor(value) : rounding == kCeil ? ceil(value) : rint(value);
#endif
  // From here on, floats have no fraction.
  constexpr Float kLarge = sizeof(Float) == 4 ? 0x1p23 : 0x1p52;
  const Float large = value < 0 ? -kLarge : kLarge, shifted = value + large - large;
  const Float nearest = (value < kLarge) & (value > -kLarge) ? shifted : value;
  if (rounding == kFloor) return nearest - (nearest > value ? Float(1) : Float(0));
  if (rounding == kCeil) return nearest + (nearest < value ? Float(1) : Float(0));
  return nearest;
}

template <Type Dst, class Carrier>
RESTRIDE_SCALAR Bits<Dst> store_integer(Carrier value, bool saturates) {
  using Int = Integer<Dst>;
#ifdef __CUDA_ARCH__
  if constexpr (sizeof value == 4 && Carrier(0.5) != 0) {  // These clamp, and make NaN 0.
    int whole;
    if constexpr (Dst == kInt8) asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(whole) : "f"(value));
    if constexpr (Dst == kUint8) asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(whole) : "f"(value));
    if constexpr (Dst == kInt16) asm("cvt.rzi.s16.f32 %0, %1;" : "=r"(whole) : "f"(value));
    if constexpr (Dst == kUint16) asm("cvt.rzi.u16.f32 %0, %1;" : "=r"(whole) : "f"(value));
    if constexpr (sizeof(Int) <= 2) return Bits<Dst>(whole);
  }
#endif
  constexpr Int kHighest = Int(Bits<Dst>(-1) >> (Int(-1) < 0)), kLowest = Int(~kHighest);
  if constexpr (Carrier(0.5) == 0) {
    const Carrier low = at_least(value, Carrier(kLowest));
    return Bits<Dst>(!saturates                       ? value
                     : sizeof(Int) >= sizeof(Carrier) ? low
                                                      : at_most(low, Carrier(kHighest)));
  } else {
    const Carrier low = at_least(value == value ? value : Carrier(0), Carrier(kLowest));
    if constexpr (sizeof(Int) == 8) {
      // As a double, the highest has been rounded up and out of range.
      const bool is_high = low >= Carrier(kHighest);
      return Int(is_high ? 0 : low) | (is_high ? kHighest : 0);
    } else {
      return Bits<Dst>(If<Dst == kUint32, unsigned, int>(at_most(low, Carrier(kHighest))));
    }
  }
}

template <Type Dst, class Carrier>
RESTRIDE_SCALAR Bits<Dst> store(Carrier value, bool saturates) {
  if constexpr (Dst == kBool) {
    return value != 0;
  } else if constexpr (is_integer(Dst)) {
    return store_integer<Dst>(value, saturates);
  } else if constexpr (itemsize_of(Dst) <= 2 && sizeof value == 8) {
    return store<Dst>(to_odd_float(value), saturates);
  } else if constexpr (itemsize_of(Dst) <= 2) {
    return Bits<Dst>(SmallFloat<Dst>::encode(value, saturates));
  } else {
    using Float = Native<real_type(Dst)>;
    constexpr Float kHighest = sizeof(Float) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
    const Float result = Float(value);
    return reinterpret<Bits<Dst>>(saturates ? at_most(at_least(result, -kHighest), kHighest)
                                            : result);
  }
}

template <class Part>
struct Complex {
  Part real, imaginary;
};

// A whole element, as it lies in memory.
template <Type T>
using Element = If<is_complex(T), Complex<Bits<T>>, Bits<T>>;

// All the steps for one element. The parameters are the members of Rule.
template <Type Src, Type Dst, bool SrcSwapped, bool DstSwapped, Rounding Round, bool Saturates,
          bool HasScale, bool HasOffset>
struct Converter {
  using From = Element<Src>;
  using To = Element<Dst>;
  using Factor = Native<working_type(Src, Dst)>;
  static constexpr bool kHasScale = HasScale, kHasOffset = HasOffset;

  // A factor that the rule lacks is ignored.
  static RESTRIDE_SCALAR To apply(From from, Factor scale, Factor offset) {
    if constexpr (is_complex(Src)) {
      return {part<HasOffset>(from.real, scale, offset), part<false>(from.imaginary, scale, 0)};
    } else if constexpr (is_complex(Dst)) {
      return {part<HasOffset>(from, scale, offset), 0};
    } else {
      return part<HasOffset>(from, scale, offset);
    }
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  static constexpr bool kStoresPairs = Dst == kFloat8E4m3fn || Dst == kFloat8E5m2;
  static constexpr bool kTakesPairs = (kStoresPairs || Src == kFloat8E4m3fn) &&
                                      sizeof(Factor) == 4 && !is_complex(Src) && !is_complex(Dst);

  // Two elements in half the converting instructions. The first is in the result's low bytes.
  static RESTRIDE_SCALAR auto apply_to_pair(const From (&from)[2], const Factor (&scales)[2],
                                            const Factor (&offsets)[2]) {
    float values[2];
    for (int k = 0; k < 2; ++k) {
      if constexpr (Src == kFloat8E4m3fn) {
        values[k] = SmallFloat<Src>::decode_in_hardware(from[0] | from[1] << 8, k);
      } else {
        values[k] = take(from[k]);
      }
      values[k] = adjust<HasOffset>(values[k], scales[k], offsets[k]);
    }
    using Pair = Unsigned<2 * sizeof(To)>;
    if constexpr (kStoresPairs) {
      return Pair(SmallFloat<Dst>::encode_in_hardware(values[0], values[1], Saturates));
    } else {
      return Pair(give(values[0]) | Pair(give(values[1])) << 8 * sizeof(To));
    }
  }
#else
  static constexpr bool kTakesPairs = false;
#endif

 private:
  static RESTRIDE_SCALAR constexpr Rule rule() {
    return {Src, Dst, SrcSwapped, DstSwapped, Round, Saturates, {HasScale, HasOffset}};
  }

  static RESTRIDE_SCALAR auto take(Bits<Src> bits) {
    constexpr bool kStandsIn = stands_in(rule());
    return load<Src, Native<carrier_of(rule())>>(SrcSwapped ? swap_bytes(bits) : bits, kStandsIn);
  }

  template <bool Adds, class Carrier>
  static RESTRIDE_SCALAR Carrier adjust(Carrier value, Factor scale, Factor offset) {
    if constexpr (HasScale) value = multiply(value, scale);
    if constexpr (Adds) value += offset;
    if constexpr (Carrier(0.5) != 0) value = round_to_whole(value, Round);
    return value;
  }

  template <class Carrier>
  static RESTRIDE_SCALAR Bits<Dst> give(Carrier value) {
    const Bits<Dst> result = store<Dst>(value, Saturates);
    return DstSwapped ? swap_bytes(result) : result;
  }

  template <bool Adds>
  static RESTRIDE_SCALAR Bits<Dst> part(Bits<Src> bits, Factor scale, Factor offset) {
    return give(adjust<Adds>(take(bits), scale, offset));
  }
};

}  // namespace restride::values
