cmake_minimum_required(VERSION 3.20...4.1)
project(restride LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

set(PACKAGE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/src/restride)

function(add_cython_module name)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND Python::Interpreter -m cython -3 --cplus --depfile -X freethreading_compatible=True
            -I ${CMAKE_CURRENT_SOURCE_DIR}/src ${PACKAGE_DIR}/${name}.pyx -o ${generated}
    DEPENDS ${PACKAGE_DIR}/${name}.pyx
    DEPFILE ${generated}.dep
    VERBATIM)
  python_add_library(${name} MODULE WITH_SOABI ${generated})
  target_include_directories(${name} PRIVATE ${PACKAGE_DIR})
  install(TARGETS ${name} DESTINATION restride)
endfunction()

add_cython_module(_arguments)
add_cython_module(_geometry)
add_cython_module(_transforms)
add_cython_module(_indexing)
add_cython_module(_layout)
add_cython_module(_allocation)
add_cython_module(_memory)
add_cython_module(_ordering)
add_cython_module(_buffer)
add_cython_module(_dlpack_import)
add_cython_module(_export)
add_cython_module(_import)
add_cython_module(_access)

# The CPU engine. Its walker and kernels are built once for each instruction set. The baseline comes
# first, so that the linker keeps that build of any inline function that they share.
find_package(Threads REQUIRED)
add_cython_module(_host_program)
target_sources(_host_program PRIVATE
  ${PACKAGE_DIR}/_cpu/permute_tables.cpp
  ${PACKAGE_DIR}/_cpu/pool.cpp
  ${PACKAGE_DIR}/_cpu/program.cpp
  ${PACKAGE_DIR}/_cpu/run.cpp
  ${PACKAGE_DIR}/_cpu/shuffle_tables.cpp)
target_link_libraries(_host_program PRIVATE Threads::Threads)

function(add_instruction_set name vector_bytes)
  add_library(walker_${name} OBJECT ${PACKAGE_DIR}/_cpu/walker.cpp)
  target_compile_definitions(walker_${name} PRIVATE
    RESTRIDE_ISA=${name} RESTRIDE_ISA_NAME="${name}" RESTRIDE_VECTOR_BYTES=${vector_bytes})
  target_compile_options(walker_${name} PRIVATE ${ARGN})
  target_link_libraries(_host_program PRIVATE walker_${name})
endfunction()

add_instruction_set(portable 0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8
   AND NOT MSVC)
  target_compile_definitions(_host_program PRIVATE RESTRIDE_X86_64)
  add_instruction_set(sse2 16)
  add_instruction_set(avx2 32 -mavx2)
  add_instruction_set(avx512 64 -mavx512bw -mavx512vl -mavx512vbmi)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$" AND NOT MSVC)
  target_compile_definitions(_host_program PRIVATE RESTRIDE_NEON)
  add_instruction_set(neon 32)
endif()

add_cython_module(_driver)
add_cython_module(_holds)
add_cython_module(_launch)
add_cython_module(_dispatch)
add_cython_module(_staging)
add_cython_module(_transfer)
add_cython_module(_engine)
add_cython_module(_copy)
