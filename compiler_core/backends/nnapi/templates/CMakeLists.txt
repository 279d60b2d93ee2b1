cmake_minimum_required(VERSION 3.21)
project(prefix_nnapi C)

if(DEFINED ANDROID_PLATFORM_LEVEL AND ANDROID_PLATFORM_LEVEL LESS @api_level@)
  message(FATAL_ERROR "prefix_nnapi needs a minSdk of @api_level@ or more.")
endif()

add_library(prefix_nnapi STATIC prefix_graph.c prefix_kernels.c prefix_runtime.c prefix_tables.c)
set_target_properties(prefix_nnapi PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_include_directories(prefix_nnapi PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(prefix_nnapi PUBLIC neuralnetworks m)

if(PROJECT_IS_TOP_LEVEL)
  add_executable(prefix_example prefix_example.c)
  target_link_libraries(prefix_example PRIVATE prefix_nnapi)
endif()
