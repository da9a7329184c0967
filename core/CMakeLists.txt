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
if(BALLAST_TORCH)
  ballast_library(torch OBJECT)
  ballast_library(torch/kernels OBJECT)
  ballast_library(torch/gpu OBJECT)
  ballast_library(torch/program OBJECT)
  ballast_library(torch/tune OBJECT)
  ballast_library(torch/entry OBJECT)
endif()

# The daemon and the shared library that those make both carry this, so that it can tell one from another build.
file(GLOB_RECURSE marked CONFIGURE_DEPENDS *.h torch/*.cc)
file(GLOB packages ${CMAKE_PREFIX_PATH}/conda-meta/*.json)
list(TRANSFORM packages REPLACE ".*/" "")
string(SHA256 settings "${PROJECT_VERSION} ${CMAKE_CXX_COMPILER_VERSION} ${BALLAST_CUDA} ${packages}")
add_custom_command(OUTPUT build_mark.cc DEPENDS ${marked} ${PROJECT_SOURCE_DIR}/cmake/build_mark.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=build_mark.cc -DSETTINGS=${settings} "-DSOURCES=${marked}"
          -P ${PROJECT_SOURCE_DIR}/cmake/build_mark.cmake)
add_library(ballast_build_mark STATIC build_mark.cc)
set_target_properties(ballast_build_mark PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(ballast_loader PRIVATE ballast_build_mark)
target_compile_definitions(ballast_loader PRIVATE BALLAST_TORCH_LIBRARY="libballast_torch.so")

# That library finds the other folders' code in the program. So a program with an engine has all of it, whether it
# calls it or not, and exports it. That exports the heap's hooks to LibTorch too.
get_property(lent GLOBAL PROPERTY BALLAST_LIBRARIES)
list(REMOVE_ITEM lent ballast_estimate_tables)
list(TRANSFORM lent REPLACE "(.+)" "$<TARGET_FILE:\\1>")
target_link_options(ballast_engine INTERFACE -rdynamic LINKER:--whole-archive ${lent} LINKER:--no-whole-archive)
if(BALLAST_TORCH)
  include(${PROJECT_SOURCE_DIR}/cmake/libtorch.cmake)
endif()

# Fused multiply-adds would make converted weights differ from one CPU to another.
set_source_files_properties(formats/quantized.cc PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")

if(BALLAST_CUDA)
  # These allow for that build's libraries, and look for its driver.
  set_source_files_properties(estimate/torch_bytes.cc loader/torch_loader.cc
    PROPERTIES COMPILE_DEFINITIONS BALLAST_CUDA)
endif()

# Programs that use the client library link only the parts of this that it calls, and only their dependencies.
set_target_properties(ballast_base PROPERTIES UNITY_BUILD OFF)

ballast_kernel_options(ballast_kernels)
