// Reads the device, strides and first element of an mdspan.
#ifndef RESTRIDE_DETAIL_EXPORT_HPP_
#define RESTRIDE_DETAIL_EXPORT_HPP_

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "describe.hpp"
#include "memory_space.hpp"

namespace restride::detail {

struct no_device {};

// The DLPack device type and id, from the accessor and what the caller says.
template <class Accessor, class Device>
std::pair<int, int> device_for([[maybe_unused]] const Device& device) {
  constexpr memory_space kSpace = space_v<Accessor>;
#ifdef RESTRIDE_DETAIL_ACCESSORS_OUT_OF_REACH
  static_assert(
      kSpace != memory_space::unstated || std::is_same_v<typename wrapped_accessor<Accessor>::type,
                                                         typename Accessor::element_type>,
      "restride: to export this accessor, include restride's header before CCCL's, or define "
      "CCCL_DISABLE_DLPACK");
#endif
  if constexpr (std::is_same_v<Device, no_device>) {
    static_assert(kSpace != memory_space::device,
                  "restride: a device mdspan must be given the ordinal of its GPU");
    return {kSpace == memory_space::managed ? kCudaManaged : kCpu, 0};
  } else if constexpr (std::is_integral_v<Device>) {
    static_assert(kSpace == memory_space::device,
                  "restride: only a device mdspan takes an ordinal. Pass nothing, or a DLDevice");
    if (static_cast<std::uint64_t>(device) > INT32_MAX) {
      refuse("the ordinal of a GPU", std::to_string(device));
    }
    return {kCuda, static_cast<int>(device)};
  } else {
    const int type = static_cast<int>(device.device_type), id = device.device_id;
    if (id < 0) refuse("a device id of 0 or more", std::to_string(id));
    if (kSpace == memory_space::device && type != kCuda && type != kCudaManaged) {
      refuse("a CUDA device for a device mdspan", device_name(type, id));
    }
    if (kSpace == memory_space::host && type != kCpu && type != kCudaPinned) {
      refuse("CPU or pinned memory for a host mdspan", device_name(type, id));
    }
    // Some consumers take managed memory only under the name of the CPU or a GPU.
    if (kSpace == memory_space::managed && type != kCudaManaged && type != kCpu && type != kCuda) {
      refuse("managed, CPU or CUDA memory for a managed mdspan", device_name(type, id));
    }
    return {type, id};
  }
}

template <class Mapping, class = void>
inline constexpr bool has_strides = false;
template <class Mapping>
inline constexpr bool
    has_strides<Mapping, std::void_t<decltype(std::declval<const Mapping&>().stride(0))>> = true;

// layout_any_stride and CCCL's layout_stride_relaxed, which deny being strided for their offset.
template <class Mapping, class = void>
inline constexpr bool has_offset = false;
template <class Mapping>
inline constexpr bool
    has_offset<Mapping, std::void_t<decltype(std::declval<const Mapping&>().offset())>> = true;

template <class Mapping>
void read_geometry([[maybe_unused]] const Mapping& mapping, [[maybe_unused]] std::int64_t* shape,
                   [[maybe_unused]] std::int64_t* strides) {
  constexpr std::size_t kRank = Mapping::extents_type::rank();
  if constexpr (kRank > 0) {
    static_assert(has_strides<Mapping>, "restride: DLPack needs a layout that has strides");
    if (!has_offset<Mapping> && !mapping.is_strided()) {
      refuse("a strided mapping", "one whose is_strided() is false");
    }
    for (std::size_t axis = 0; axis != kRank; ++axis) {
      shape[axis] = static_cast<std::int64_t>(mapping.extents().extent(axis));
      strides[axis] = static_cast<std::int64_t>(mapping.stride(axis));
    }
  }
}

// The address of element (0, ..., 0), found without touching it. Null if there is none.
template <class Mdspan, std::size_t... Axes>
void* first_address(const Mdspan& array, std::index_sequence<Axes...>) {
  using Element = typename Mdspan::element_type;
  static_assert(std::is_convertible_v<typename Mdspan::data_handle_type, Element*> &&
                    std::is_same_v<typename Mdspan::reference, Element&>,
                "restride: DLPack needs an accessor that reads plain memory through a pointer");
  if (((array.extent(Axes) == 0) || ...)) return nullptr;
  Element* data = array.data_handle();
  data += array.mapping()(static_cast<typename Mdspan::index_type>(0 * Axes)...);
  return const_cast<std::remove_cv_t<Element>*>(data);
}

template <class Owner, class = void>
inline constexpr bool is_shared = false;
template <class Owner>
inline constexpr bool is_shared<Owner, std::void_t<decltype(std::declval<Owner>().use_count())>> =
    true;

struct call_deleter {
  template <class Managed>
  void operator()(Managed* managed) const noexcept {
    managed->deleter(managed);
  }
};

}  // namespace restride::detail

#endif  // RESTRIDE_DETAIL_EXPORT_HPP_
