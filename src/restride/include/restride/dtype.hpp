// The DLPack type of each element type. This header includes nothing, so NVRTC can use it too.
#ifndef RESTRIDE_DTYPE_HPP_
#define RESTRIDE_DTYPE_HPP_

namespace restride {

struct dlpack_dtype {
  unsigned char code;
  unsigned char bits;
  unsigned short lanes;
};

// Specialize this, with a `static constexpr dlpack_dtype value`, for a type of your own.
template <class Element, class = void>
struct dtype_of {};

namespace detail {

enum dtype_code {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kFloat8E4m3fn = 10,
  kFloat8E5m2 = 12,
  kFloat8E8m0fnu = 14,
  kFloat4E2m1fn = 17,
  kComplexBfloat = 18,
};

template <int Code, int Bits, int Lanes = 1>
struct dtype_is {
  static constexpr dlpack_dtype value{Code, Bits, Lanes};
};

template <class Integer>
struct integer_dtype : dtype_is<(Integer(-1) < Integer(1)) ? kInt : kUInt, 8 * sizeof(Integer)> {};

template <class Scalar, int Lanes>
struct vector_dtype : dtype_is<dtype_of<Scalar>::value.code, dtype_of<Scalar>::value.bits, Lanes> {
};

template <bool Condition>
struct only_if {};
template <>
struct only_if<true> {
  using type = void;
};

template <class Element, class = void>
struct has_dtype {
  static constexpr bool value = false;
};
template <class Element>
struct has_dtype<Element, decltype(void(dtype_of<Element>::value))> {
  static constexpr bool value = true;
};

template <class Type>
struct some {
  static const Type& value;  // Never defined: it only appears in sizeof.
};

template <class Part>
struct complex_of {
  static constexpr int part_code = dtype_of<Part>::value.code;
  static constexpr bool exists = part_code == kFloat || part_code == kBfloat;
  using type = dtype_is<part_code == kFloat ? kComplex : kComplexBfloat, 16 * sizeof(Part)>;
};

}  // namespace detail

#define RESTRIDE_DETAIL_DTYPE(type, ...) \
  template <>                            \
  struct dtype_of<type> : detail::__VA_ARGS__ {}

RESTRIDE_DETAIL_DTYPE(bool, dtype_is<detail::kBool, 8>);
RESTRIDE_DETAIL_DTYPE(char, integer_dtype<char>);
RESTRIDE_DETAIL_DTYPE(signed char, integer_dtype<signed char>);
RESTRIDE_DETAIL_DTYPE(unsigned char, integer_dtype<unsigned char>);
RESTRIDE_DETAIL_DTYPE(short, integer_dtype<short>);
RESTRIDE_DETAIL_DTYPE(unsigned short, integer_dtype<unsigned short>);
RESTRIDE_DETAIL_DTYPE(int, integer_dtype<int>);
RESTRIDE_DETAIL_DTYPE(unsigned, integer_dtype<unsigned>);
RESTRIDE_DETAIL_DTYPE(long, integer_dtype<long>);
RESTRIDE_DETAIL_DTYPE(unsigned long, integer_dtype<unsigned long>);
RESTRIDE_DETAIL_DTYPE(long long, integer_dtype<long long>);
RESTRIDE_DETAIL_DTYPE(unsigned long long, integer_dtype<unsigned long long>);
RESTRIDE_DETAIL_DTYPE(float, dtype_is<detail::kFloat, 32>);
RESTRIDE_DETAIL_DTYPE(double, dtype_is<detail::kFloat, 64>);
#ifdef __STDCPP_FLOAT16_T__
RESTRIDE_DETAIL_DTYPE(decltype(0.0f16), dtype_is<detail::kFloat, 16>);
#endif
#ifdef __STDCPP_FLOAT32_T__
RESTRIDE_DETAIL_DTYPE(decltype(0.0f32), dtype_is<detail::kFloat, 32>);
#endif
#ifdef __STDCPP_FLOAT64_T__
RESTRIDE_DETAIL_DTYPE(decltype(0.0f64), dtype_is<detail::kFloat, 64>);
#endif
#ifdef __STDCPP_BFLOAT16_T__
RESTRIDE_DETAIL_DTYPE(decltype(0.0bf16), dtype_is<detail::kBfloat, 16>);
#endif

template <class Enum>
struct dtype_of<Enum, typename detail::only_if<__is_enum(Enum)>::type>
    : dtype_of<__underlying_type(Enum)> {};

// The complex numbers of std, cuda::std and thrust, known by their shape and not by their headers.
template <template <class> class Complex, class Part>
struct dtype_of<
    Complex<Part>,
    typename detail::only_if<sizeof(detail::some<Complex<Part>>::value.imag()) == sizeof(Part) &&
                             sizeof(Complex<Part>) == 2 * sizeof(Part) &&
                             detail::complex_of<Part>::exists>::type>
    : detail::complex_of<Part>::type {};

}  // namespace restride

// CUDA's types are only declared, so their headers may come before this one, after it, or never.
// Where CUDA is out of reach, names such as float2 stay free.
#if defined(__CUDACC__) || __has_include(<vector_types.h>)

// CUDA 13 deprecates the four-lane vectors of 64-bit types.
#ifdef __CUDACC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215, 1444
#endif
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#endif

#define RESTRIDE_DETAIL_CUDA(type, ...)       \
  struct type;                                \
  namespace restride {                        \
  RESTRIDE_DETAIL_DTYPE(::type, __VA_ARGS__); \
  }
#define RESTRIDE_DETAIL_VECTORS(name, scalar)            \
  RESTRIDE_DETAIL_CUDA(name##1, vector_dtype<scalar, 1>) \
  RESTRIDE_DETAIL_CUDA(name##2, vector_dtype<scalar, 2>) \
  RESTRIDE_DETAIL_CUDA(name##3, vector_dtype<scalar, 3>) \
  RESTRIDE_DETAIL_CUDA(name##4, vector_dtype<scalar, 4>)
#define RESTRIDE_DETAIL_WIDE_VECTORS(name, scalar)           \
  RESTRIDE_DETAIL_VECTORS(name, scalar)                      \
  RESTRIDE_DETAIL_CUDA(name##4_16a, vector_dtype<scalar, 4>) \
  RESTRIDE_DETAIL_CUDA(name##4_32a, vector_dtype<scalar, 4>)
#define RESTRIDE_DETAIL_FP8(format, code)                                 \
  RESTRIDE_DETAIL_CUDA(__nv_fp8_##format, dtype_is<detail::code, 8>)      \
  RESTRIDE_DETAIL_CUDA(__nv_fp8x2_##format, dtype_is<detail::code, 8, 2>) \
  RESTRIDE_DETAIL_CUDA(__nv_fp8x4_##format, dtype_is<detail::code, 8, 4>)

RESTRIDE_DETAIL_CUDA(__half, dtype_is<detail::kFloat, 16>)
RESTRIDE_DETAIL_CUDA(__half2, dtype_is<detail::kFloat, 16, 2>)
RESTRIDE_DETAIL_CUDA(__nv_bfloat16, dtype_is<detail::kBfloat, 16>)
RESTRIDE_DETAIL_CUDA(__nv_bfloat162, dtype_is<detail::kBfloat, 16, 2>)
RESTRIDE_DETAIL_CUDA(__nv_fp4x2_e2m1, dtype_is<detail::kFloat4E2m1fn, 4, 2>)
RESTRIDE_DETAIL_FP8(e4m3, kFloat8E4m3fn)
RESTRIDE_DETAIL_FP8(e5m2, kFloat8E5m2)
RESTRIDE_DETAIL_FP8(e8m0, kFloat8E8m0fnu)
RESTRIDE_DETAIL_VECTORS(char, signed char)
RESTRIDE_DETAIL_VECTORS(uchar, unsigned char)
RESTRIDE_DETAIL_VECTORS(short, short)
RESTRIDE_DETAIL_VECTORS(ushort, unsigned short)
RESTRIDE_DETAIL_VECTORS(int, int)
RESTRIDE_DETAIL_VECTORS(uint, unsigned)
RESTRIDE_DETAIL_VECTORS(float, float)
RESTRIDE_DETAIL_WIDE_VECTORS(long, long)
RESTRIDE_DETAIL_WIDE_VECTORS(ulong, unsigned long)
RESTRIDE_DETAIL_WIDE_VECTORS(longlong, long long)
RESTRIDE_DETAIL_WIDE_VECTORS(ulonglong, unsigned long long)
RESTRIDE_DETAIL_WIDE_VECTORS(double, double)

#undef RESTRIDE_DETAIL_FP8
#undef RESTRIDE_DETAIL_WIDE_VECTORS
#undef RESTRIDE_DETAIL_VECTORS
#undef RESTRIDE_DETAIL_CUDA

#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
#ifdef __CUDACC__
#pragma nv_diagnostic pop
#endif

#endif  // CUDA's types

#undef RESTRIDE_DETAIL_DTYPE

#endif  // RESTRIDE_DTYPE_HPP_
