// Which memory an mdspan's accessor stands for, and the mdspan for each kind of memory.
#ifndef RESTRIDE_DETAIL_MEMORY_SPACE_HPP_
#define RESTRIDE_DETAIL_MEMORY_SPACE_HPP_

// From 3.3, CCCL's own DLPack support switches on when it sees a dlpack.h, and <cuda/mdspan> then
// fails to compile unless the CUDA runtime's headers are there too. The switch is read by the first
// CCCL header: if that came before this one, <cuda/mdspan> has to stay out.
#if !defined(CCCL_DISABLE_DLPACK) && !__has_include(<cuda_runtime_api.h>) && \
    (__has_include(<dlpack/dlpack.h>) || __has_include(<dlpack.h>))
#if !defined(CCCL_VERSION)
#define CCCL_DISABLE_DLPACK
#elif CCCL_VERSION >= 3003000
#define RESTRIDE_DETAIL_ACCESSORS_OUT_OF_REACH
#endif
#endif

#include <cstddef>
#include <type_traits>

#include "../mdspan.hpp"

#if defined(RESTRIDE_DETAIL_CUDA_MDSPAN) && defined(CCCL_VERSION) && CCCL_VERSION >= 3001000 && \
    !defined(RESTRIDE_DETAIL_ACCESSORS_OUT_OF_REACH)
#include <cuda/mdspan>
#define RESTRIDE_DETAIL_CUDA_ACCESSORS
#endif

namespace restride::detail {

enum class memory_space { unstated, host, device, managed };

// Stands in for CCCL's accessors where there are none, so that an export still knows the memory.
template <class Element, memory_space Space>
struct accessor_in {
  using offset_policy = accessor_in;
  using element_type = Element;
  using reference = Element&;
  using data_handle_type = Element*;

  constexpr accessor_in() noexcept = default;
  template <class Other, class = std::enable_if_t<std::is_same_v<const Other, Element>>>
  RESTRIDE_DETAIL_ANYWHERE constexpr accessor_in(accessor_in<Other, Space>) noexcept {}

  RESTRIDE_DETAIL_ANYWHERE constexpr Element& access(Element* data, std::size_t n) const noexcept {
    return data[n];
  }
  RESTRIDE_DETAIL_ANYWHERE constexpr Element* offset(Element* data, std::size_t n) const noexcept {
    return data + n;
  }
};

template <class Accessor>
struct wrapped_accessor {
  using type = void;
};
template <template <class> class Wrapper, class Inner>
struct wrapped_accessor<Wrapper<Inner>> {
  using type = Inner;
};

template <class Accessor>
constexpr memory_space space_of() {
  if constexpr (std::is_void_v<Accessor>) {
    return memory_space::unstated;
  } else {
#ifdef RESTRIDE_DETAIL_CUDA_ACCESSORS
    if (::cuda::is_host_accessor_v<Accessor>) return memory_space::host;
    if (::cuda::is_device_accessor_v<Accessor>) return memory_space::device;
    if (::cuda::is_managed_accessor_v<Accessor>) return memory_space::managed;
#endif
    // Such as restrict_accessor<device_accessor<...>>.
    return space_of<typename wrapped_accessor<Accessor>::type>();
  }
}

template <class Accessor>
inline constexpr memory_space space_v = space_of<Accessor>();
template <class Element, memory_space Space>
inline constexpr memory_space space_v<accessor_in<Element, Space>> = Space;

template <memory_space Space, class Family, class Element, class Extents, class Layout>
struct mdspan_in {
  using type =
      typename Family::template mdspan<Element, Extents, Layout, accessor_in<Element, Space>>;
};
template <class Family, class Element, class Extents, class Layout>
struct mdspan_in<memory_space::host, Family, Element, Extents, Layout> {
  using type = typename Family::template mdspan<Element, Extents, Layout>;
};
#ifdef RESTRIDE_DETAIL_CUDA_ACCESSORS
template <class Element, class Extents, class Layout>
struct mdspan_in<memory_space::device, cuda_family, Element, Extents, Layout> {
  using type = ::cuda::device_mdspan<Element, Extents, Layout>;
};
template <class Element, class Extents, class Layout>
struct mdspan_in<memory_space::managed, cuda_family, Element, Extents, Layout> {
  using type = ::cuda::managed_mdspan<Element, Extents, Layout>;
};
#endif

}  // namespace restride::detail

#endif  // RESTRIDE_DETAIL_MEMORY_SPACE_HPP_
