"""A Numba kernel that calls C++, which uses cuRAND's header. Needs a GPU and numba-cuda."""

import numpy as np
from numba import cuda

import restride

SOURCE = """
#include <curand_kernel.h>

extern "C" unsigned first_word(unsigned long long seed, unsigned long long sequence) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, sequence, 0, &state);
  return curand(&state);
}
"""
library = restride.jit.compile(SOURCE, output="ltoir").to_numba()
first_word = cuda.declare_device("first_word", "uint32(uint64, uint64)", link=library, abi="c")


@cuda.jit
def fill(words, seed):
    n = cuda.grid(1)
    if n < words.size:
        words[n] = first_word(seed, n)


words = cuda.device_array(1 << 16, np.uint32)
fill[words.size // 256, 256](words, 0)
print([hex(word) for word in words.copy_to_host()[:4]])
