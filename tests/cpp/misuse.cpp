// Each marked line must fail to compile, with the words after "error:". Without MISUSE, all is
// well.
#include <cuda/std/mdspan>
#include <restride/dlpack.hpp>
#include <vector>

using namespace restride;
using Extents = cuda::std::dextents<int, 1>;
template <class Element, class... Rest>
using Span = cuda::std::mdspan<Element, Extents, Rest...>;

struct Unknown {
  int x;
};
struct Padded {
  int x;
  char y;
};
template <>
struct restride::dtype_of<Padded> {
  static constexpr dlpack_dtype value{1, 8, 5};
};

struct Doubling : cuda::std::default_accessor<int> {
  using reference = int;
  int access(int* data, std::size_t n) const { return 2 * data[n]; }
};

struct Legacy {
  dlpack_tensor dl_tensor;
};

void misuse(Span<int> plain, dlpack_tensor tensor, std::vector<int> values,
            view<const int, 1> constant, view<int, 2> matrix) {
  auto device = to_device_mdspan<int, 1>(tensor);
  auto holder = to_dlpack(device, 0);
  (void)to_owning_dlpack(plain, std::move(values));
  (void)to_mdspan<int, 1>(holder.get());
  matrix(0, 0) = constant(0);
#ifdef MISUSE
  to_dlpack(plain).get();                                          // error: deleted
  std::move(holder).get();                                         // error: deleted
  (void)to_dlpack(device);                                         // error: ordinal of its GPU
  (void)to_dlpack(plain, 0);                                       // error: only a device mdspan
  (void)to_dlpack(Span<Unknown>());                                // error: Specialize
  (void)to_dlpack(Span<long double>());                            // error: Specialize
  (void)to_dlpack(Span<Padded>());                                 // error: must fill
  (void)to_dlpack(Span<int, cuda::std::layout_left, Doubling>());  // error: plain memory
  (void)to_owning_dlpack(plain, values);                           // error: std::move(owner)
  (void)to_owning_dlpack<Legacy>(plain, nullptr);  // error: DLManagedTensorVersioned
  (void)to_mdspan<int, 1>(&tensor);                // error: not a pointer
  to_mdspan<const int, 1>(tensor)(0) = 1;          // error: assign
  constant(0) = 1;                                 // error: assign
  matrix(0);                                       // error: one index for each axis
  view<int, 1> writable = constant;                // error: conversion
  layout_any_stride::mapping<cuda::std::dextents<unsigned, 1>>();  // error: signed index
#endif
}
