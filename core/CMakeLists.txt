# The sanitized tests link these too.
set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
# These have no package file that is always there, and pkg-config may not be either.
foreach(library IN ITEMS "pcre2-8;pcre2.h" "onig;oniguruma.h" "utf8proc;utf8proc.h" "xxhash;xxhash.h")
  list(POP_FRONT library name header)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(system::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(system::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endforeach()

include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)

# LibTorch's own package file changes global flags and links its autograd front end; ATen is all that is used.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(C10_LIBRARY c10 REQUIRED)
add_library(ballast_aten INTERFACE)
target_include_directories(ballast_aten SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
target_link_libraries(ballast_aten INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
if(BALLAST_CUDA)
  # No kernel is compiled here, so the toolkit's headers and runtime are enough.
  set(toolkit ${CMAKE_PREFIX_PATH} $ENV{CUDA_HOME} /usr/local/cuda)
  set(targets targets/x86_64-linux targets/sbsa-linux)
  list(TRANSFORM targets APPEND /include OUTPUT_VARIABLE target_headers)
  list(TRANSFORM targets APPEND /lib OUTPUT_VARIABLE target_libraries)
  find_path(CUDA_INCLUDE_DIR crt/host_defines.h HINTS ${toolkit} PATH_SUFFIXES include ${target_headers} REQUIRED)
  find_library(CUDART_LIBRARY NAMES libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
    HINTS ${toolkit} PATH_SUFFIXES lib lib64 ${target_libraries} REQUIRED)
  find_library(TORCH_CUDA_LIBRARY torch_cuda REQUIRED)
  find_library(C10_CUDA_LIBRARY c10_cuda REQUIRED)
  target_include_directories(ballast_aten SYSTEM INTERFACE ${CUDA_INCLUDE_DIR})
  target_compile_definitions(ballast_aten INTERFACE BALLAST_CUDA)
  # Nothing names a symbol of torch_cuda: its kernels register themselves as it loads.
  target_link_libraries(ballast_aten INTERFACE ${C10_CUDA_LIBRARY} ${CUDART_LIBRARY}
    -Wl,--push-state,--no-as-needed,${TORCH_CUDA_LIBRARY},--pop-state)
endif()

# A folder includes only those above it. scripts/lint.py checks that.
ballast_library(base PUBLIC Threads::Threads PRIVATE spdlog::spdlog hwy::hwy system::utf8proc system::xxhash)
ballast_library(kernels PUBLIC ballast_base PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
ballast_library(os PUBLIC ballast_base)
ballast_library(memory PUBLIC ballast_os)
# It replaces malloc in any program that links it.
ballast_library(memory/heap PUBLIC ballast_memory PRIVATE ${CMAKE_DL_LIBS})
ballast_library(formats PUBLIC ballast_kernels ballast_memory nlohmann_json::nlohmann_json PRIVATE yaml-cpp::yaml-cpp hwy::hwy)
ballast_library(text PUBLIC ballast_formats PRIVATE system::pcre2-8 system::onig system::utf8proc system::xxhash)
ballast_library(chat/jinja PUBLIC ballast_text PRIVATE system::utf8proc)
ballast_library(chat/gotemplate PUBLIC ballast_chat_jinja PRIVATE system::utf8proc)
ballast_library(chat PUBLIC ballast_chat_gotemplate)
ballast_library(grammar PUBLIC ballast_chat)
ballast_library(grammar/masks PUBLIC ballast_chat PRIVATE xgrammar)
ballast_library(device PUBLIC ballast_memory)
ballast_library(weights PUBLIC ballast_device ballast_formats ballast_kernels)
ballast_library(state PUBLIC ballast_device ballast_formats ballast_kernels)
ballast_library(nn PUBLIC ballast_weights ballast_state)
ballast_library(families PUBLIC ballast_nn)
ballast_library(gguf PUBLIC ballast_families ballast_chat)
ballast_library(cpu PUBLIC ballast_nn)
ballast_library(catalog/exported PUBLIC ballast_chat_jinja)
ballast_library(catalog PUBLIC ballast_gguf ballast_catalog_exported ballast_chat)
ballast_library(estimate PUBLIC ballast_catalog ballast_cpu)
if(NOT BALLAST_CORE_ONLY)
  # Both programs link it: ballast to answer with no daemon, and ballastd for its Estimate method.
  ballast_library(estimate/tables PUBLIC ballast_estimate ballast_messages)
endif()
ballast_library(scheduler PUBLIC ballast_estimate)
ballast_library(tasks PUBLIC ballast_scheduler ballast_grammar_masks ballast_memory_heap)
ballast_library(tasks/generate PUBLIC ballast_tasks ballast_grammar)
ballast_library(tasks/embed PUBLIC ballast_tasks)
ballast_library(tasks/program PUBLIC ballast_tasks)
ballast_library(tasks/tune PUBLIC ballast_tasks)
ballast_library(loader PUBLIC ballast_tasks_tune PRIVATE ${CMAKE_DL_LIBS})
ballast_library(housekeeping PUBLIC ballast_tasks)
ballast_library(engine PUBLIC ballast_memory_heap ballast_loader ballast_housekeeping ballast_tasks_generate ballast_tasks_embed
  ballast_tasks_program)
# No folder above this line includes LibTorch or CUDA.
ballast_library(torch OBJECT)
ballast_library(torch/gpu OBJECT)
ballast_library(torch/program OBJECT)
ballast_library(torch/tune OBJECT)
ballast_library(torch/entry OBJECT)

# Those make one shared library, which a program opens on first need, and which lies beside it. It links nothing of
# the folders above: it finds their code in the program, and is refused at once if any is missing.
set(torch_parts ballast_torch ballast_torch_gpu ballast_torch_program ballast_torch_tune ballast_torch_entry)
foreach(part IN LISTS torch_parts)
  target_link_libraries(${part} PRIVATE ballast_aten $<COMPILE_ONLY:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX)
endforeach()
add_library(ballast_torch_shared SHARED)
target_link_libraries(ballast_torch_shared PRIVATE ${torch_parts} ${CMAKE_DL_LIBS})
target_link_options(ballast_torch_shared PRIVATE LINKER:-z,now,--as-needed)
set_target_properties(ballast_torch_shared PROPERTIES
  OUTPUT_NAME ballast_torch LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_definitions(ballast_loader PRIVATE BALLAST_TORCH_LIBRARY="libballast_torch.so")

# So a program with an engine has all of their code, whether it calls it or not, and exports it. That exports the
# heap's hooks to LibTorch too.
get_property(lent GLOBAL PROPERTY BALLAST_LIBRARIES)
list(REMOVE_ITEM lent ballast_estimate_tables)
list(TRANSFORM lent REPLACE "(.+)" "$<TARGET_FILE:\\1>")
target_link_options(ballast_engine INTERFACE -rdynamic LINKER:--whole-archive ${lent} LINKER:--no-whole-archive)
add_library(ballast_torch_built INTERFACE)
add_dependencies(ballast_torch_built ballast_torch_shared)
target_link_libraries(ballast_engine INTERFACE ballast_torch_built)

# Fused multiply-adds would make converted weights differ from one CPU to another.
set_source_files_properties(formats/quantized.cc PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")

if(BALLAST_CUDA)
  # These allow for that build's libraries, and look for its driver.
  set_source_files_properties(estimate/torch_bytes.cc loader/torch_loader.cc
    PROPERTIES COMPILE_DEFINITIONS BALLAST_CUDA)
endif()

# Programs that use the client library link only the parts of this that it calls, and only their dependencies.
set_target_properties(ballast_base PROPERTIES UNITY_BUILD OFF)

# Highway includes each kernel's file again for each instruction set.
set_target_properties(ballast_kernels PROPERTIES UNITY_BUILD OFF)
# That leaves AVX-512 with and without VNNI, AVX2 and SSE2 on x86-64, and NEON on Arm. The others add nothing,
# or have vectors of no fixed size, which cannot be kept in arrays.
target_compile_definitions(ballast_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_AVX10_2|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE|HWY_NEON_BF16)")
# Vector types lose their alignment attribute as template arguments, which GCC notes.
target_compile_options(ballast_kernels PRIVATE $<$<CONFIG:Release>:-O3> -Wno-ignored-attributes -Wno-psabi)
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  target_compile_options(ballast_kernels PRIVATE -fno-sanitize=fuzzer-no-link)  # They parse nothing.
endif()
