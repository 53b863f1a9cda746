// The part of bridge.cpp that needs CCCL and CUDA's types, whose headers come after restride's.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cuda/std/complex>
#if CCCL_VERSION >= 3001000
#include <cuda/mdspan>
#endif

inline void test_cccl_mdspans() {
  using Extents = cuda::std::dextents<std::int64_t, 2>;
  using Right = cuda::std::layout_right;
  using restride::layout_any_stride;
  const DLTensor t{};

#if CCCL_VERSION >= 3001000
  int data[6];
  const auto device_of = [](const auto& holder) { return holder.get().device.device_type; };
  const cuda::host_mdspan<int, Extents> host(data, 2, 3);
  const cuda::device_mdspan<int, Extents> device(data, 2, 3);
  const cuda::managed_mdspan<int, Extents> managed(data, 2, 3);
  CHECK(device_of(to_dlpack<DLTensor>(host)) == kDLCPU);
  CHECK(device_of(to_dlpack<DLTensor>(host, DLDevice{kDLCUDAHost, 0})) == kDLCUDAHost);
  CHECK(device_of(to_dlpack<DLTensor>(device, 0)) == kDLCUDA);
  CHECK(device_of(to_dlpack<DLTensor>(managed)) == kDLCUDAManaged);
  CHECK_REFUSED(to_dlpack(host, DLDevice{kDLCUDA, 0}), "host mdspan", "CUDA device 0");
  using Wrapped = cuda::restrict_accessor<decltype(device)::accessor_type>;
  const cuda::std::mdspan<int, Extents, Right, Wrapped> wrapped(data, 2, 3);
  CHECK(device_of(to_dlpack<DLTensor>(wrapped, 0)) == kDLCUDA);

  static_assert(std::is_same_v<decltype(restride::to_device_mdspan<int, 2, Right>(t)),
                               cuda::device_mdspan<int, Extents>>);
  static_assert(std::is_same_v<decltype(restride::to_managed_mdspan<int, 2>(t)),
                               cuda::managed_mdspan<int, Extents, layout_any_stride>>);
#endif

  static_assert(
      std::is_same_v<decltype(to_mdspan<int, 2, Right>(t)), cuda::std::mdspan<int, Extents>>);
  static_assert(
      std::is_same_v<decltype(to_mdspan<int, 2, layout_any_stride, restride::cuda_family>(t)),
                     cuda::std::mdspan<int, Extents, layout_any_stride>>);

#if CCCL_VERSION >= 3004000
  using Relaxed = cuda::layout_stride_relaxed::mapping<Extents>;
  const Relaxed flipped(Extents(2, 3), Relaxed::strides_type(3, -1), 2);
  const auto relaxed = to_dlpack<DLTensor>(cuda::std::mdspan(data, flipped));
  CHECK(relaxed.get().data == data + 2 && strides_of(relaxed.get()) == Ints{3, -1});
#endif
}

inline void test_cuda_element_types() {
  CHECK(travels_as<__half>(kDLFloat, 16) && travels_as<__half2>(kDLFloat, 16, 2));
  CHECK(travels_as<__nv_bfloat16>(kDLBfloat, 16) && travels_as<__nv_bfloat162>(kDLBfloat, 16, 2));
  CHECK(travels_as<__nv_fp8_e4m3>(kDLFloat8_e4m3fn, 8));
  CHECK(travels_as<__nv_fp8_e5m2>(kDLFloat8_e5m2, 8));
#if __has_include(<cuda_fp4.h>)  // CUDA 12.8, which also brought this type
  CHECK(travels_as<__nv_fp8_e8m0>(kDLFloat8_e8m0fnu, 8));
#endif
  CHECK(travels_as<__nv_fp8x4_e4m3>(kDLFloat8_e4m3fn, 8, 4));
  CHECK(travels_as<float4>(kDLFloat, 32, 4) && travels_as<uchar3>(kDLUInt, 8, 3));
  CHECK(travels_as<char2>(kDLInt, 8, 2) && travels_as<double2>(kDLFloat, 64, 2));
  CHECK(travels_as<cuda::std::complex<float>>(kDLComplex, 64));
}
