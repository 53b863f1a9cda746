# Defines restride::restride, the header-only bridge between mdspan and DLPack.

if(NOT TARGET restride::restride)
  get_filename_component(_restride_include "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
  add_library(restride::restride INTERFACE IMPORTED)
  set_target_properties(restride::restride PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_restride_include}"
    INTERFACE_COMPILE_FEATURES cxx_std_17)
  unset(_restride_include)
endif()
