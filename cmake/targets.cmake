# Settings for every target of the project's own code.
add_library(ballast_options INTERFACE)
target_include_directories(ballast_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(ballast_options INTERFACE
  -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Werror -Wno-missing-field-initializers)
target_compile_definitions(ballast_options INTERFACE BALLAST_VERSION="${PROJECT_VERSION}")

# ballast_library(FOLDER [NAME name] [OBJECT] [PUBLIC targets...] [PRIVATE targets...]) makes a library of the sources in
# FOLDER, apart from a main.cc. That of chat/jinja is ballast_chat_jinja. It is static, and is listed in the
# global property BALLAST_LIBRARIES; or with OBJECT, it is a part for a shared library.
function(ballast_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OBJECT" "NAME" "PUBLIC;PRIVATE")
  string(REPLACE "/" "_" name ${folder})
  if(arg_NAME)
    set(name ${arg_NAME})
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.h)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(arg_OBJECT)
    add_library(ballast_${name} OBJECT ${sources})
    set_target_properties(ballast_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  else()
    add_library(ballast_${name} STATIC ${sources})
    set_property(GLOBAL APPEND PROPERTY BALLAST_LIBRARIES ballast_${name})
  endif()
  set_target_properties(ballast_${name} PROPERTIES LINKER_LANGUAGE CXX)  # A folder may have only headers.
  target_link_libraries(ballast_${name} PUBLIC ballast_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# What a library of the sources in core/kernels is compiled with.
function(ballast_kernel_options target)
  # Highway includes each kernel's file again for each instruction set.
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  # That leaves AVX-512 with and without VNNI, AVX2 and SSE2 on x86-64, and on Arm NEON with and without dot products.
  # The others add nothing, or have vectors of no fixed size, which cannot be kept in arrays.
  target_compile_definitions(${target} PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_AVX10_2|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE|HWY_NEON_BF16)")
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    # Highway's better NEON target adds AES, which no kernel uses. A std::array of its vectors compiles only if
    # the whole file has that too.
    target_compile_options(${target} PRIVATE -march=armv8-a+crypto)
    target_compile_definitions(${target} PRIVATE HWY_BASELINE_TARGETS=HWY_NEON_WITHOUT_AES)
  endif()
  # Vector types lose their alignment attribute as template arguments, which GCC notes.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O3> -Wno-ignored-attributes -Wno-psabi)
  if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
    target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link)  # They parse nothing.
  endif()
endfunction()
