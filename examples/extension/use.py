"""Calls the extension beside this file. CMakeLists.txt says how to build it."""

import numpy as np
import outer
import torch

reversed_view = np.arange(3, dtype=np.float32)[::-1]
product = torch.from_dlpack(outer.outer(reversed_view, torch.tensor([1.0, 10.0])))
print(product)
print("torch uses C++'s memory:", product.data_ptr() == outer.newest_address())
del product
print("results still allocated:", outer.results_alive())
