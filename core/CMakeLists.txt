find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# LibTorch's own package file changes global flags and links its autograd front end; ATen is all that is used.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(C10_LIBRARY c10 REQUIRED)
add_library(ballast_aten INTERFACE)
target_include_directories(ballast_aten SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
target_link_libraries(ballast_aten INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})

# A folder depends only on those above it.
ballast_library(base base PUBLIC Threads::Threads PRIVATE spdlog::spdlog hwy::hwy PkgConfig::utf8proc PkgConfig::xxhash)
ballast_library(os os PUBLIC ballast_base)
ballast_library(memory memory PUBLIC ballast_os)
ballast_library(paging paging PUBLIC ballast_memory)
ballast_library(formats formats PUBLIC ballast_memory nlohmann_json::nlohmann_json PRIVATE yaml-cpp::yaml-cpp)
ballast_library(cache cache PUBLIC ballast_formats)
ballast_library(text text PUBLIC ballast_formats PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash)
ballast_library(plan plan PUBLIC ballast_text ballast_cache)
ballast_library(schedule schedule PUBLIC ballast_plan ballast_paging)
ballast_library(kernels kernels PUBLIC ballast_cache PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
# No folder above this line includes LibTorch.
ballast_library(tensor tensor PUBLIC ballast_schedule ballast_kernels PRIVATE ballast_aten ${CMAKE_DL_LIBS})
ballast_library(models models PUBLIC ballast_tensor)
ballast_library(engine engine PUBLIC ballast_models)

# That leaves AVX-512, AVX2 and SSE2 on x86-64, and NEON on Arm. The others add nothing for f32 arithmetic,
# or have vectors of no fixed size, which cannot be kept in arrays.
target_compile_definitions(ballast_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_AVX10_2|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_AVX3_DL|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE|HWY_NEON_BF16)")
# Vector types lose their alignment attribute as template arguments, which GCC notes.
target_compile_options(ballast_kernels PRIVATE -O3 -Wno-ignored-attributes -Wno-psabi)
