"""One CUDA kernel on a transposed torch tensor and a flipped CuPy array. Needs a GPU."""

import cupy
import torch

import restride

SOURCE = """
__global__ void axpy(restride::view<float, 2> y, float a, restride::view<const float, 2> x) {
  const int row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column < y.extent(1)) y(row, column) += a * x(row, column);
}
"""
axpy = restride.jit.Kernel(SOURCE, "axpy")

y = torch.ones(3, 2, device="cuda").T
x = cupy.arange(6, dtype="float32").reshape(2, 3)[:, ::-1]
rows, columns = y.shape
axpy.launch((-(-columns // 128), rows), 128, y, 10, x)
print(y.tolist())
