// The strided array that a kernel receives. This header includes nothing, so NVRTC compiles it at
// once. <restride/mdspan.hpp> turns a view into an mdspan.
#ifndef RESTRIDE_VIEW_HPP_
#define RESTRIDE_VIEW_HPP_

#ifdef __CUDACC__
#define RESTRIDE_DETAIL_ANYWHERE __host__ __device__
#else
#define RESTRIDE_DETAIL_ANYWHERE
#endif

namespace restride {
namespace detail {

template <class From, class To>
struct adds_const {};
template <class From>
struct adds_const<From, const From> {
  using type = void;
};

}  // namespace detail

// Strides count elements, and may be negative or zero. Indices are not checked.
template <class Element, int Rank>
class view {
  static_assert(Rank >= 0, "restride: a view's rank cannot be negative");

 public:
  using element_type = Element;
  using index_type = long long;

  view() = default;

  // `data` points at element (0, ..., 0). The first `Rank` extents and strides are copied.
  template <class Index>
  RESTRIDE_DETAIL_ANYWHERE constexpr view(Element* data, const Index* extents, const Index* strides)
      : data_(data) {
    for (int axis = 0; axis != Rank; ++axis) {
      extents_[axis] = static_cast<index_type>(extents[axis]);
      strides_[axis] = static_cast<index_type>(strides[axis]);
    }
  }

  template <class Other, class = typename detail::adds_const<Other, Element>::type>
  RESTRIDE_DETAIL_ANYWHERE constexpr view(const view<Other, Rank>& other)
      : view(other.data_, other.extents_, other.strides_) {}

  RESTRIDE_DETAIL_ANYWHERE static constexpr int rank() { return Rank; }
  RESTRIDE_DETAIL_ANYWHERE constexpr Element* data() const { return data_; }
  RESTRIDE_DETAIL_ANYWHERE constexpr index_type extent(int axis) const { return extents_[axis]; }
  RESTRIDE_DETAIL_ANYWHERE constexpr index_type stride(int axis) const { return strides_[axis]; }

  RESTRIDE_DETAIL_ANYWHERE constexpr index_type size() const {
    index_type count = 1;
    for (int axis = 0; axis != Rank; ++axis) count *= extents_[axis];
    return count;
  }

  template <class... Indices>
  RESTRIDE_DETAIL_ANYWHERE constexpr Element& operator()(Indices... indices) const {
    static_assert(sizeof...(Indices) == Rank, "restride: a view takes one index for each axis");
    const index_type index[] = {static_cast<index_type>(indices)..., 0};
    index_type offset = 0;
    for (int axis = 0; axis != Rank; ++axis) offset += index[axis] * strides_[axis];
    return data_[offset];
  }

 private:
  template <class, int>
  friend class view;

  // restride/_jit/parameters.py writes these three fields.
  Element* data_ = nullptr;
  index_type extents_[Rank > 0 ? Rank : 1] = {};
  index_type strides_[Rank > 0 ? Rank : 1] = {};
};

}  // namespace restride

#endif  // RESTRIDE_VIEW_HPP_
