// Converts between mdspan and DLPack. C++17; needs neither Python, CUDA nor dlpack.h.
//
// The DLPack structs are template parameters, reached by field name, so that any dlpack.h serves,
// included before this header or after it. A tensor that does not fit throws std::invalid_argument.
#ifndef RESTRIDE_DLPACK_HPP_
#define RESTRIDE_DLPACK_HPP_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "detail/export.hpp"
#include "detail/import.hpp"

namespace restride {

// For code with no dlpack.h: the fields and layout of DLDevice, DLTensor and
// DLManagedTensorVersioned.
struct dlpack_device {
  std::int32_t device_type;
  std::int32_t device_id;
};

struct dlpack_tensor {
  void* data;
  dlpack_device device;
  std::int32_t ndim;
  dlpack_dtype dtype;
  std::int64_t* shape;
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct dlpack_managed_tensor {
  struct {
    std::uint32_t major;
    std::uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(dlpack_managed_tensor* self);
  std::uint64_t flags;
  dlpack_tensor dl_tensor;
};

// Owns the shape and strides of a tensor, but not its data.
template <class Tensor, std::size_t Rank>
class dlpack_holder {
 public:
  template <class Mdspan, class Device>
  dlpack_holder(const Mdspan& array, const Device& device) {
    static_assert(Mdspan::rank() == Rank);
    constexpr dlpack_dtype kDtype = detail::checked_dtype<typename Mdspan::element_type>();
    const auto [type, id] = detail::device_for<typename Mdspan::accessor_type>(device);
    detail::read_geometry(array.mapping(), shape_, strides_);
    tensor_.data = detail::first_address(array, std::make_index_sequence<Rank>());
    tensor_.device.device_type = static_cast<decltype(tensor_.device.device_type)>(type);
    tensor_.device.device_id = id;
    tensor_.ndim = static_cast<int>(Rank);
    tensor_.dtype = {kDtype.code, kDtype.bits, kDtype.lanes};
  }

  // The result points into this holder, and must not outlive it.
  Tensor get() const& noexcept {
    Tensor tensor = tensor_;
    tensor.shape = const_cast<std::int64_t*>(shape_);
    tensor.strides = const_cast<std::int64_t*>(strides_);
    return tensor;
  }
  Tensor get() const&& = delete;

 private:
  Tensor tensor_{};
  std::int64_t shape_[Rank > 0 ? Rank : 1] = {};
  std::int64_t strides_[Rank > 0 ? Rank : 1] = {};
};

// Describes an mdspan as a DLTensor, without allocating. `device` is the GPU's ordinal for a device
// mdspan, or a DLDevice for any mdspan.
template <class Tensor = dlpack_tensor, class Mdspan, class Device = detail::no_device>
[[nodiscard]] dlpack_holder<Tensor, Mdspan::rank()> to_dlpack(const Mdspan& array,
                                                              const Device& device = {}) {
  return {array, device};
}

// Makes a DLManagedTensorVersioned that keeps `owner` until its deleter is called. Hand it to a
// consumer with release(). If this throws, `owner` has not been moved from.
template <class Managed = dlpack_managed_tensor, class Mdspan, class Owner,
          class Device = detail::no_device>
[[nodiscard]] std::unique_ptr<Managed, detail::call_deleter> to_owning_dlpack(
    const Mdspan& array, Owner&& owner, const Device& device = {}) {
  static_assert(detail::is_versioned<Managed>,
                "restride: an owning export needs DLManagedTensorVersioned, from DLPack 1.0 on");
  static_assert(std::is_same_v<Owner, std::decay_t<Owner>> || detail::is_shared<Owner>,
                "restride: a copy of the owner may not own the data. Pass std::move(owner), or a "
                "shared_ptr");
  struct Export {
    dlpack_holder<decltype(Managed::dl_tensor), Mdspan::rank()> holder;
    std::decay_t<Owner> owner;
    Managed managed;
  };
  const decltype(Export::holder) holder(array, device);
  const auto data = reinterpret_cast<std::uintptr_t>(holder.get().data);
  if (data - reinterpret_cast<std::uintptr_t>(std::addressof(owner)) < sizeof(owner)) {
    detail::refuse("an owner whose data stays in place when it moves",
                   "one that holds the data inside itself: put it in a unique_ptr");
  }

  auto* exported = new Export{holder, std::forward<Owner>(owner), {}};
  Managed& managed = exported->managed;
  managed.version.major = 1;
  managed.version.minor = 1;  // The first with fp8.
  managed.manager_ctx = exported;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  managed.flags = std::is_const_v<typename Mdspan::element_type> ? detail::kReadOnlyFlag : 0;
  managed.dl_tensor = exported->holder.get();
  return std::unique_ptr<Managed, detail::call_deleter>(&managed);
}

// Each of these views a DLTensor, DLManagedTensor or DLManagedTensorVersioned. The mdspan copies
// the shape and strides, and owns nothing.

// CPU, pinned or managed memory.
template <class Element, std::size_t Rank, class Layout = layout_any_stride,
          class Family = detail::family_for<Layout, detail::host_family>, class Tensor>
[[nodiscard]] auto to_mdspan(const Tensor& tensor) {
  return detail::import_tensor<detail::memory_space::host, Element, Rank, Layout, Family>(tensor);
}

// CUDA device or managed memory.
template <class Element, std::size_t Rank, class Layout = layout_any_stride,
          class Family = detail::family_for<Layout, detail::device_family>, class Tensor>
[[nodiscard]] auto to_device_mdspan(const Tensor& tensor) {
  return detail::import_tensor<detail::memory_space::device, Element, Rank, Layout, Family>(tensor);
}

// CUDA managed memory.
template <class Element, std::size_t Rank, class Layout = layout_any_stride,
          class Family = detail::family_for<Layout, detail::device_family>, class Tensor>
[[nodiscard]] auto to_managed_mdspan(const Tensor& tensor) {
  return detail::import_tensor<detail::memory_space::managed, Element, Rank, Layout, Family>(
      tensor);
}

}  // namespace restride

#endif  // RESTRIDE_DLPACK_HPP_
