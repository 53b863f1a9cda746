// Makes and checks the benchmark's data on the GPU. It is as plain as can be, and shares nothing
// with the copy kernels. Every parameter is 64 bits wide.

using byte = unsigned char;
using word = unsigned long long;

#define FOR_EACH(n, count)                                                \
  for (word n = word(blockIdx.x) * blockDim.x + threadIdx.x; n < (count); \
       n += word(gridDim.x) * blockDim.x)

// SplitMix64 of each word's position.
extern "C" __global__ void fill_random(word* words, word count, word mask) {
  FOR_EACH(n, count) {
    word bits = (n + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    words[n] = (bits ^ (bits >> 31)) & mask;
  }
}

struct Axis {
  long long extent, src_stride, dst_stride;
};

// Writes each item to `expected`, and its inverse to `poison`.
extern "C" __global__ void gather(byte* expected, byte* poison, const byte* src, const Axis* axes,
                                  word rank, word items, word itemsize) {
  FOR_EACH(n, items) {
    long long from = 0, to = 0, rest = n;
    for (word axis = rank; axis-- > 0;) {
      const long long position = rest % axes[axis].extent;
      rest /= axes[axis].extent;
      from += position * axes[axis].src_stride;
      to += position * axes[axis].dst_stride;
    }
    for (word copied = 0; copied < itemsize; ++copied, ++from, ++to) {
      expected[to] = src[from];
      poison[to] = ~src[from];
    }
  }
}

extern "C" __global__ void find_difference(word* first, const byte* a, const byte* b, word size) {
  FOR_EACH(n, size) {
    if (a[n] != b[n]) {
      atomicMin(first, n);
      return;
    }
  }
}
