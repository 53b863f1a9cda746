// Device and managed mdspans go to DLPack and back, and a kernel then uses what came back.
#include <cuda_fp16.h>

#include <cuda/std/mdspan>
#include <restride/dlpack.hpp>

#include "check.hpp"

using Extents = cuda::std::dextents<std::int64_t, 2>;

#if CCCL_VERSION >= 3001000
#include <cuda/mdspan>
using DeviceMdspan = cuda::device_mdspan<float, Extents, cuda::std::layout_left>;
using ManagedMdspan = cuda::managed_mdspan<__half, Extents, restride::layout_any_stride>;
#else
// The CCCL of CUDA 13.0 and earlier has neither, so restride's own accessors stand in.
using DeviceMdspan = decltype(restride::to_device_mdspan<float, 2, cuda::std::layout_left>(
    restride::dlpack_tensor()));
using ManagedMdspan = decltype(restride::to_managed_mdspan<__half, 2>(restride::dlpack_tensor()));
#endif

template <class Mdspan>
__global__ void number(Mdspan array) {
  array(blockIdx.x, threadIdx.x) = static_cast<float>(10 * blockIdx.x + threadIdx.x);
}

void test_device() {
  float* data;
  CHECK(cudaMalloc(&data, 6 * sizeof(float)) == cudaSuccess);
  std::shared_ptr<float> owner(data, cudaFree);
  const DeviceMdspan array(data, 2, 3);
  const auto tensor = restride::to_owning_dlpack(array, std::move(owner), 0);
  CHECK(tensor->dl_tensor.device.device_type == 2 && tensor->dl_tensor.data == data);
  CHECK_REFUSED((restride::to_mdspan<float, 2>(*tensor)), "CUDA device 0");

  number<<<2, 3>>>(restride::to_device_mdspan<float, 2>(*tensor));
  float got[6];
  CHECK(cudaMemcpy(got, data, sizeof got, cudaMemcpyDeviceToHost) == cudaSuccess);
  const float expected[6] = {0, 10, 1, 11, 2, 12};
  for (int n = 0; n != 6; ++n) CHECK(got[n] == expected[n]);
}

void test_managed_and_flipped() {
  __half* data;
  CHECK(cudaMallocManaged(&data, 6 * sizeof(__half)) == cudaSuccess);
  const int strides[] = {3, -1};
  const restride::layout_any_stride::mapping<Extents> flipped(Extents(2, 3), strides);
  const ManagedMdspan array(data, flipped);
  const auto holder = restride::to_dlpack(array);
  CHECK(holder.get().device.device_type == 13 && holder.get().data == data + 2);

  number<<<2, 3>>>(restride::to_managed_mdspan<__half, 2>(holder.get()));
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  const float expected[6] = {2, 1, 0, 12, 11, 10};
  for (int n = 0; n != 6; ++n) CHECK(__half2float(data[n]) == expected[n]);
  CHECK(__half2float(restride::to_mdspan<const __half, 2>(holder.get())(1, 2)) == 12);
  CHECK(cudaFree(data) == cudaSuccess);
}

int main() {
  test_device();
  test_managed_and_flipped();
  std::printf("%d checks passed with CCCL %d\n", checks_passed, CCCL_VERSION);
}
