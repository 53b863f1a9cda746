// DLPack's numbers, and their names for error messages.
#ifndef RESTRIDE_DETAIL_DESCRIBE_HPP_
#define RESTRIDE_DETAIL_DESCRIBE_HPP_

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "../dtype.hpp"

namespace restride::detail {

enum device_type { kCpu = 1, kCuda = 2, kCudaPinned = 3, kRocmPinned = 11, kCudaManaged = 13 };

inline constexpr std::uint64_t kReadOnlyFlag = 1;
inline constexpr std::uint64_t kPaddedFlag = 4;

template <class Element>
constexpr dlpack_dtype checked_dtype() {
  using Value = std::remove_cv_t<Element>;
  static_assert(has_dtype<Value>::value,
                "restride: this element type has no DLPack type. Specialize restride::dtype_of");
  constexpr dlpack_dtype dtype = dtype_of<Value>::value;
  static_assert(std::size_t{dtype.bits} * dtype.lanes == 8 * sizeof(Value),
                "restride: the bits and lanes of restride::dtype_of must fill the element type");
  return dtype;
}

[[noreturn]] inline void refuse(const std::string& expected, const std::string& actual) {
  throw std::invalid_argument("restride: expected " + expected + ", but got " + actual);
}

inline std::string dtype_name(unsigned code, unsigned bits, unsigned lanes) {
  static constexpr const char* kSized[] = {"int",    "uint",    "float", "handle",
                                           "bfloat", "complex", "bool"};
  static constexpr const char* kFormats[] = {"e3m4",     "e4m3",   "e4m3b11fnuz", "e4m3fn",
                                             "e4m3fnuz", "e5m2",   "e5m2fnuz",    "e8m0fnu",
                                             "e2m3fn",   "e3m2fn", "e2m1fn"};
  std::string name = std::to_string(bits);
  if (code == kBool && bits == 8) {
    name = "bool";
  } else if (code < std::size(kSized)) {
    name = kSized[code] + name;
  } else if (code - std::size(kSized) < std::size(kFormats)) {
    name = "float" + name + "_" + kFormats[code - std::size(kSized)];
  } else {
    name = "code " + std::to_string(code) + " with " + name + " bits";
  }
  return lanes == 1 ? name : name + "x" + std::to_string(lanes);
}

inline std::string device_name(int type, int id) {
  switch (type) {
    case kCpu:
      return "CPU memory";
    case kCuda:
      return "the memory of CUDA device " + std::to_string(id);
    case kCudaPinned:
      return "CUDA pinned memory";
    case kCudaManaged:
      return "CUDA managed memory";
    default:
      return "device type " + std::to_string(type);
  }
}

inline std::string tuple_text(const std::int64_t* values, std::size_t count) {
  std::string text = "(";
  for (std::size_t n = 0; n != count; ++n) text += (n ? ", " : "") + std::to_string(values[n]);
  return text + ")";
}

}  // namespace restride::detail

#endif  // RESTRIDE_DETAIL_DESCRIBE_HPP_
