// Checks a DLPack tensor, and makes an mdspan of it.
#ifndef RESTRIDE_DETAIL_IMPORT_HPP_
#define RESTRIDE_DETAIL_IMPORT_HPP_

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "describe.hpp"
#include "memory_space.hpp"

namespace restride::detail {

template <class Tensor, class = void>
inline constexpr bool is_managed_tensor = false;
template <class Tensor>
inline constexpr bool is_managed_tensor<Tensor, std::void_t<decltype(Tensor::dl_tensor)>> = true;

template <class Tensor, class = void>
inline constexpr bool is_versioned = false;
template <class Tensor>
inline constexpr bool is_versioned<Tensor, std::void_t<decltype(Tensor::version)>> = true;

template <class Element, class Tensor>
const auto& unwrap(const Tensor& tensor) {
  if constexpr (is_versioned<Tensor>) {
    // Under another major version, the remaining fields may mean anything.
    if (tensor.version.major != 1) {
      refuse("DLPack major version 1", std::to_string(tensor.version.major));
    }
    if (!std::is_const_v<Element> && (tensor.flags & kReadOnlyFlag)) {
      refuse("a writable tensor", "a read-only one: ask for a const element type");
    }
    if ((tensor.flags & kPaddedFlag) && tensor.dl_tensor.dtype.bits < 8) {
      refuse("packed sub-byte elements", "padded ones");
    }
  }
  if constexpr (is_managed_tensor<Tensor>) {
    return tensor.dl_tensor;
  } else {
    return tensor;
  }
}

inline void check_device(memory_space space, int type, int id) {
  const bool on_host = type == kCpu || type == kCudaPinned || type == kRocmPinned;
  if (type == kCudaManaged) return;  // Both the host and the GPU can read it.
  if (space == memory_space::managed) refuse("CUDA managed memory", device_name(type, id));
  if (space == memory_space::device && type != kCuda) {
    refuse("CUDA device or managed memory", device_name(type, id));
  }
  if (space == memory_space::host && !on_host) {
    refuse("memory that the host can read",
           device_name(type, id) + (type == kCuda ? ": use to_device_mdspan" : ""));
  }
}

// A shape and strides in which no count or offset overflows.
template <std::size_t Rank>
struct geometry {
  std::int64_t shape[Rank > 0 ? Rank : 1] = {};
  std::int64_t strides[Rank > 0 ? Rank : 1] = {};
  bool empty = false;

  geometry(const std::int64_t* given_shape, const std::int64_t* given_strides,
           std::size_t itemsize) {
    if (Rank > 0 && !given_shape) refuse("a shape", "a null pointer");
    for (std::size_t axis = 0; axis != Rank; ++axis) shape[axis] = given_shape[axis];
    std::int64_t count = 1;
    for (std::size_t axis = Rank; axis-- != 0;) {
      strides[axis] = given_strides ? given_strides[axis] : count;
      if (shape[axis] < 0) refuse("no negative extent", "shape " + tuple_text(shape, Rank));
      if (shape[axis] == 0) {
        empty = true;
      } else if (count > INT64_MAX / shape[axis]) {
        refuse("fewer than 2^63 elements", "shape " + tuple_text(shape, Rank));
      } else {
        count *= shape[axis];
      }
    }
    if (!empty) check_span(itemsize);
  }

  RESTRIDE_DETAIL_ANYWHERE std::int64_t extent(std::size_t axis) const { return shape[axis]; }

  // The stride of any other axis never reaches an element, so it may be anything.
  bool steps_along(std::size_t axis) const { return !empty && shape[axis] > 1; }

  bool is_dense(bool last_axis_fastest) const {
    std::int64_t step = 1;
    for (std::size_t n = 0; n != Rank && !empty; ++n) {
      const std::size_t axis = last_axis_fastest ? Rank - 1 - n : n;
      if (steps_along(axis) && strides[axis] != step) return false;
      step *= shape[axis];
    }
    return true;
  }

  // Whether each stride is positive, and steps past all that the smaller ones reach.
  bool is_nested() const {
    for (std::size_t axis = 0; axis != Rank; ++axis) {
      if (!steps_along(axis)) continue;
      std::int64_t reach = 0;
      for (std::size_t inner = 0; inner != Rank; ++inner) {
        if (inner != axis && steps_along(inner) && strides[inner] <= strides[axis]) {
          reach += (shape[inner] - 1) * strides[inner];
        }
      }
      if (strides[axis] <= 0 || strides[axis] <= reach) return false;
    }
    return true;
  }

  std::string text() const {
    return "shape " + tuple_text(shape, Rank) + " with strides " + tuple_text(strides, Rank);
  }

 private:
  void check_span(std::size_t itemsize) const {
    std::uint64_t room = PTRDIFF_MAX / itemsize - 1;
    for (std::size_t axis = 0; axis != Rank; ++axis) {
      if (!steps_along(axis)) continue;
      const auto steps = static_cast<std::uint64_t>(shape[axis] - 1);
      const auto stride = static_cast<std::uint64_t>(strides[axis]);
      const std::uint64_t distance = strides[axis] < 0 ? 0 - stride : stride;
      if (distance > room / steps) refuse("a tensor that fits in the address space", text());
      room -= distance * steps;
    }
  }
};

// layout_stride's usual constructor refuses some arrays that do not overlap, such as every other
// column of five. Its conversion from another unique, strided mapping takes them.
struct layout_nested {
  template <class Extents>
  struct mapping : layout_any_stride::mapping<Extents> {
    using layout_type = layout_nested;
    using layout_any_stride::mapping<Extents>::mapping;
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_always_unique() noexcept { return true; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_always_strided() noexcept { return true; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_unique() noexcept { return true; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_strided() noexcept { return true; }
  };
};

template <class Layout, class Family>
inline constexpr bool is_layout_of = std::is_same_v<Layout, typename Family::layout_right> ||
                                     std::is_same_v<Layout, typename Family::layout_left> ||
                                     std::is_same_v<Layout, typename Family::layout_stride>;

// The family that a layout belongs to, if it belongs to one.
template <class Layout, class Otherwise>
auto pick_family() {
#if defined(RESTRIDE_DETAIL_STD_MDSPAN) && defined(RESTRIDE_DETAIL_CUDA_MDSPAN)
  using Second = std::conditional_t<is_layout_of<Layout, cuda_family>, cuda_family, Otherwise>;
  return std::conditional_t<is_layout_of<Layout, std_family>, std_family, Second>();
#else
  return Otherwise();
#endif
}
template <class Layout, class Otherwise>
using family_for = decltype(pick_family<Layout, Otherwise>());

template <class Layout, class Family, class Extents, std::size_t Rank>
auto make_mapping(geometry<Rank> array) {
  using Mapping = typename Layout::template mapping<Extents>;
  const Extents extents = detail::extents_of<Extents>(array);
  if constexpr (std::is_same_v<Layout, layout_any_stride>) {
    return Mapping(extents, array.strides);
  } else if constexpr (std::is_same_v<Layout, typename Family::layout_stride>) {
    if (!array.is_nested()) {
      refuse("layout_stride (positive strides that do not interleave)",
             array.text() + ": the default layout takes any strides");
    }
    for (std::size_t axis = 0; axis != Rank; ++axis) {
      if (array.strides[axis] <= 0) array.strides[axis] = 1;
    }
    return Mapping(layout_nested::mapping<Extents>(extents, array.strides));
  } else {
    static_assert(is_layout_of<Layout, Family>,
                  "restride: the layout must be restride::layout_any_stride, or the family's "
                  "layout_right, layout_left or layout_stride");
    constexpr bool kRight = std::is_same_v<Layout, typename Family::layout_right>;
    if (!array.is_dense(kRight)) {
      refuse(kRight ? "layout_right (dense, in C order)" : "layout_left (dense, in Fortran order)",
             array.text() + ": the default layout takes any strides");
    }
    return Mapping(extents);
  }
}

template <class Element, class Tensor>
Element* first_element(const Tensor& tensor) {
  if (!tensor.data) refuse("data", "a null pointer in a tensor that is not empty");
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
  if (const std::size_t excess = address % alignof(Element)) {
    refuse("an address aligned to " + std::to_string(alignof(Element)) + " bytes",
           "one that is " + std::to_string(excess) + " past a multiple");
  }
  return reinterpret_cast<Element*>(address);
}

template <memory_space Space, class Element, std::size_t Rank, class Layout, class Family,
          class Given>
auto import_tensor(const Given& given) {
  static_assert(!std::is_pointer_v<Given>, "restride: pass the tensor, not a pointer to it");
  using Extents = typename Family::template dextents<std::int64_t, Rank>;
  static_assert(Extents::rank() == Rank);
  using Mdspan = typename mdspan_in<Space, Family, Element, Extents, Layout>::type;
  constexpr dlpack_dtype kDtype = checked_dtype<Element>();

  const auto& tensor = unwrap<Element>(given);
  check_device(Space, static_cast<int>(tensor.device.device_type), tensor.device.device_id);
  const auto dtype = tensor.dtype;
  if (dtype.code != kDtype.code || dtype.bits != kDtype.bits || dtype.lanes != kDtype.lanes) {
    refuse("dtype " + dtype_name(kDtype.code, kDtype.bits, kDtype.lanes),
           dtype_name(dtype.code, dtype.bits, dtype.lanes));
  }
  if (tensor.ndim != static_cast<int>(Rank)) {
    refuse("rank " + std::to_string(Rank), std::to_string(tensor.ndim));
  }
  const geometry<Rank> array(tensor.shape, tensor.strides, sizeof(Element));
  const auto mapping = make_mapping<Layout, Family, Extents>(array);
  Element* data = array.empty ? nullptr : first_element<Element>(tensor);
  if constexpr (std::is_same_v<Layout, layout_any_stride>) data -= mapping.offset();
  return Mdspan(data, mapping);
}

}  // namespace restride::detail

#endif  // RESTRIDE_DETAIL_IMPORT_HPP_
