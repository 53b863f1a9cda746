# From an environment that has restride, cmake and nvidia-cuda-cccl:
#
#   cmake -S examples/extension -B build/extension
#   cmake --build build/extension
#   PYTHONPATH=build/extension python examples/extension/use.py

cmake_minimum_required(VERSION 3.20...4.1)
project(outer LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(restride 0.1 CONFIG REQUIRED HINTS ${Python_SITEARCH})

python_add_library(outer MODULE WITH_SOABI outer.cpp)
target_link_libraries(outer PRIVATE restride::restride)

# Before C++23, mdspan comes from CCCL.
find_path(CCCL_INCLUDE_DIR cuda/std/mdspan REQUIRED
  HINTS ${Python_SITEARCH}/nvidia/cu13/include/cccl ${Python_SITEARCH}/nvidia/cuda_cccl/include)
target_include_directories(outer SYSTEM PRIVATE ${CCCL_INCLUDE_DIR})
