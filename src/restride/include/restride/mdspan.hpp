// An mdspan layout for any strides, the choice between std::mdspan and cuda::std::mdspan, and the
// conversion of a view. This header also compiles under NVRTC, which has no standard library.
#ifndef RESTRIDE_MDSPAN_HPP_
#define RESTRIDE_MDSPAN_HPP_

#include "dtype.hpp"
#include "view.hpp"

#if !defined(__CUDACC_RTC__) && __has_include(<version>)
#include <version>
#endif
// libc++ 17 has <mdspan> without layout_stride, and does not set this macro.
#if defined(__cpp_lib_mdspan) && !defined(__CUDACC_RTC__)
#include <mdspan>
#define RESTRIDE_DETAIL_STD_MDSPAN
#endif

#if __has_include(<cuda/std/mdspan>)
#include <cuda/std/mdspan>
#define RESTRIDE_DETAIL_CUDA_MDSPAN
#endif

namespace restride {
namespace detail {
using size_t = decltype(sizeof(0));
}

// Like layout_stride, but strides may be negative, zero or overlapping. The data handle is the
// lowest address of the array, and element (0, ..., 0) lies offset() elements above it.
struct layout_any_stride {
  template <class Extents>
  class mapping {
   public:
    using extents_type = Extents;
    using index_type = typename Extents::index_type;
    using size_type = typename Extents::size_type;
    using rank_type = typename Extents::rank_type;
    using layout_type = layout_any_stride;

    static_assert(index_type(-1) < index_type(1),
                  "restride: layout_any_stride needs extents with a signed index type");

    constexpr mapping() = default;

    template <class Strides>
    RESTRIDE_DETAIL_ANYWHERE constexpr mapping(const Extents& extents, const Strides& strides)
        : extents_(extents) {
      for (rank_type axis = 0; axis != kRank; ++axis) {
        strides_[axis] = static_cast<index_type>(strides[axis]);
      }
      if (empty()) return;
      for (rank_type axis = 0; axis != kRank; ++axis) {
        if (strides_[axis] < 0) offset_ -= (extents_.extent(axis) - 1) * strides_[axis];
      }
    }

    // From layout_right, layout_left or layout_stride, so that one function can take them all.
    template <class Other, class = typename detail::only_if<Other::is_always_strided() &&
                                                            Other::extents_type::rank() ==
                                                                Extents::rank()>::type>
    RESTRIDE_DETAIL_ANYWHERE constexpr mapping(const Other& other) : extents_(other.extents()) {
      if constexpr (kRank > 0) {
        for (rank_type axis = 0; axis != kRank; ++axis) {
          strides_[axis] = static_cast<index_type>(other.stride(axis));
        }
      }
    }

    RESTRIDE_DETAIL_ANYWHERE constexpr const Extents& extents() const noexcept { return extents_; }
    RESTRIDE_DETAIL_ANYWHERE constexpr index_type offset() const noexcept { return offset_; }
    RESTRIDE_DETAIL_ANYWHERE constexpr index_type stride(rank_type axis) const noexcept {
      return strides_[axis];
    }

    RESTRIDE_DETAIL_ANYWHERE constexpr index_type required_span_size() const noexcept {
      if (empty()) return 0;
      index_type last = offset_;
      for (rank_type axis = 0; axis != kRank; ++axis) {
        if (strides_[axis] > 0) last += (extents_.extent(axis) - 1) * strides_[axis];
      }
      return last + 1;
    }

    template <class... Indices>
    RESTRIDE_DETAIL_ANYWHERE constexpr index_type operator()(Indices... indices) const noexcept {
      static_assert(sizeof...(Indices) == kRank, "restride: give one index for each axis");
      const index_type index[] = {static_cast<index_type>(indices)..., 0};
      index_type position = offset_;
      for (rank_type axis = 0; axis != kRank; ++axis) position += index[axis] * strides_[axis];
      return position;
    }

    // The standard lets a mapping answer false. Generic code takes "strided" to mean no offset.
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_always_unique() noexcept { return false; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_always_exhaustive() noexcept { return false; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_always_strided() noexcept { return false; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_unique() noexcept { return false; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_exhaustive() noexcept { return false; }
    RESTRIDE_DETAIL_ANYWHERE static constexpr bool is_strided() noexcept { return false; }

    RESTRIDE_DETAIL_ANYWHERE friend constexpr bool operator==(const mapping& a, const mapping& b) {
      for (rank_type axis = 0; axis != kRank; ++axis) {
        if (a.strides_[axis] != b.strides_[axis]) return false;
      }
      return a.extents_ == b.extents_;
    }
    RESTRIDE_DETAIL_ANYWHERE friend constexpr bool operator!=(const mapping& a, const mapping& b) {
      return !(a == b);
    }

   private:
    static constexpr rank_type kRank = Extents::rank();

    RESTRIDE_DETAIL_ANYWHERE constexpr bool empty() const noexcept {
      if constexpr (kRank > 0) {
        for (rank_type axis = 0; axis != kRank; ++axis) {
          if (extents_.extent(axis) == 0) return true;
        }
      }
      return false;
    }

    Extents extents_{};
    index_type strides_[kRank > 0 ? kRank : 1] = {};
    index_type offset_ = 0;
  };
};

// A family names one implementation of mdspan.
#ifdef RESTRIDE_DETAIL_STD_MDSPAN
struct std_family {
  template <class Index, detail::size_t Rank>
  using dextents = ::std::dextents<Index, Rank>;
  template <class Element, class Extents, class Layout,
            class Accessor = ::std::default_accessor<Element>>
  using mdspan = ::std::mdspan<Element, Extents, Layout, Accessor>;
  using layout_left = ::std::layout_left;
  using layout_right = ::std::layout_right;
  using layout_stride = ::std::layout_stride;
};
#endif

#ifdef RESTRIDE_DETAIL_CUDA_MDSPAN
struct cuda_family {
  template <class Index, detail::size_t Rank>
  using dextents = ::cuda::std::dextents<Index, Rank>;
  template <class Element, class Extents, class Layout,
            class Accessor = ::cuda::std::default_accessor<Element>>
  using mdspan = ::cuda::std::mdspan<Element, Extents, Layout, Accessor>;
  using layout_left = ::cuda::std::layout_left;
  using layout_right = ::cuda::std::layout_right;
  using layout_stride = ::cuda::std::layout_stride;
};
#endif

namespace detail {

struct no_family {
  template <class Index, size_t Rank>
  struct dextents {
    static_assert(sizeof(Index) == 0,
                  "restride: no mdspan was found. Compile as C++23 with a standard library that "
                  "has <mdspan>, or add CCCL (the package nvidia-cuda-cccl) to the include path");
  };
};

#if defined(RESTRIDE_DETAIL_STD_MDSPAN)
using host_family = std_family;
#elif defined(RESTRIDE_DETAIL_CUDA_MDSPAN)
using host_family = cuda_family;
#else
using host_family = no_family;
#endif

#ifdef RESTRIDE_DETAIL_CUDA_MDSPAN
using device_family = cuda_family;
#else
using device_family = host_family;
#endif

template <class Extents, class Array, class... Known>
RESTRIDE_DETAIL_ANYWHERE constexpr Extents extents_of(const Array& array, Known... known) {
  if constexpr (sizeof...(Known) == Extents::rank()) {
    return Extents(known...);
  } else {
    return detail::extents_of<Extents>(array, known..., array.extent(sizeof...(Known)));
  }
}

}  // namespace detail

template <class Element, int Rank, class Family = detail::device_family>
RESTRIDE_DETAIL_ANYWHERE constexpr auto to_mdspan(const view<Element, Rank>& array) {
  using Extents = typename Family::template dextents<long long, Rank>;
  long long strides[Rank > 0 ? Rank : 1] = {};
  for (int axis = 0; axis != Rank; ++axis) strides[axis] = array.stride(axis);
  const layout_any_stride::mapping<Extents> mapping(detail::extents_of<Extents>(array), strides);
  return typename Family::template mdspan<Element, Extents, layout_any_stride>(
      array.data() - mapping.offset(), mapping);
}

}  // namespace restride

#endif  // RESTRIDE_MDSPAN_HPP_
