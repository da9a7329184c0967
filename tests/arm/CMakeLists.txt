# The kernels and their tests by themselves, to be built for another architecture. See `make arm-test`.
cmake_minimum_required(VERSION 3.28)
project(BallastKernels VERSION 0 LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
include(${PROJECT_SOURCE_DIR}/cmake/targets.cmake)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy CONFIG REQUIRED)
find_library(UTF8PROC utf8proc REQUIRED)
add_subdirectory(${GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL)

set(core ${PROJECT_SOURCE_DIR}/core)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${core}/kernels/*.cc)
add_library(kernels STATIC ${kernel_sources})
target_link_libraries(kernels PUBLIC ballast_options hwy::hwy OpenMP::OpenMP_CXX)
ballast_kernel_options(kernels)

file(GLOB test_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/unit/kernels/*.cc)
add_executable(kernel_tests ${test_sources} ${core}/base/dtype.cc ${core}/base/error.cc ${core}/base/format.cc
  ${core}/base/digest.cc ${core}/base/utf8.cc ${core}/formats/quantized.cc ${core}/os/anonymous_buffer.cc)
set_source_files_properties(${core}/formats/quantized.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# xxHash's header is the whole library if it is asked to be, so the build machine's serves.
set_source_files_properties(${core}/base/digest.cc PROPERTIES COMPILE_OPTIONS "-DXXH_INLINE_ALL;-idirafter;${HOST_INCLUDES}")
target_link_libraries(kernel_tests PRIVATE kernels ${UTF8PROC} GTest::gmock_main)
