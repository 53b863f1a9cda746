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
    COMMAND Python::Interpreter -m cython -3 --cplus --depfile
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
