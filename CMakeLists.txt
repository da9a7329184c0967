cmake_minimum_required(VERSION 3.28)
project(Ballast VERSION 0.1.0 LANGUAGES CXX)

option(BALLAST_CORE_ONLY "Build only core/, which needs no gRPC, Protobuf or Prometheus" OFF)

# Most of a file's time in the compiler goes on the headers that its neighbours read too, so a folder is compiled
# as one unit, four times sooner. Names in unnamed namespaces must then differ within a folder.
option(CMAKE_UNITY_BUILD "Compile each folder as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)  # So that clones in other places share the compiler's cache.

option(BALLAST_TORCH "Build libballast_torch.so, for programs, tuning and GPUs, and the tests" ON)
option(BALLAST_QUICK_BUILD "Optimize only core/ fully" OFF)
option(BALLAST_CUDA "Run models on NVIDIA GPUs, with a CUDA build of LibTorch" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# NDEBUG must match Abseil's own build, whose layouts depend on it.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_definitions(NDEBUG)

include(cmake/targets.cmake)
add_subdirectory(core)
# The rest is a third of the time in the compiler, and little of the time that a request takes.
if(BALLAST_QUICK_BUILD)
  add_compile_options(-O1 -w)
endif()
add_subdirectory(client/synth)
add_subdirectory(tests/gpu EXCLUDE_FROM_ALL)
add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
if(BALLAST_CUDA)
  add_subdirectory(tests/cuda EXCLUDE_FROM_ALL)
endif()
if(NOT BALLAST_CORE_ONLY)
  add_subdirectory(proto)
  add_subdirectory(server)
  add_subdirectory(client)
  include(cmake/install.cmake)
  if(BALLAST_TORCH)
    enable_testing()
    add_subdirectory(tests EXCLUDE_FROM_ALL)
  endif()
endif()
