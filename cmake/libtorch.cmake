# Finds LibTorch, and makes libballast_torch.so.

# LibTorch's own package file changes global flags and links its autograd front end; ATen is all that is used.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(C10_LIBRARY c10 REQUIRED)
add_library(ballast_aten INTERFACE)
target_include_directories(ballast_aten SYSTEM INTERFACE ${TORCH_INCLUDE_DIR})
target_link_libraries(ballast_aten INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
if(BALLAST_CUDA)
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

# The folders of core/torch make one shared library, which a program opens on first need, and which lies beside it.
# It links none of the other folders: it finds their code in the program, and is refused at once if any is missing.
set(torch_parts ballast_torch ballast_torch_gpu ballast_torch_program ballast_torch_tune ballast_torch_entry)
foreach(part IN LISTS torch_parts)
  target_link_libraries(${part} PRIVATE ballast_aten $<COMPILE_ONLY:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX)
endforeach()
add_library(ballast_torch_shared SHARED $<TARGET_OBJECTS:ballast_build_mark>)
target_link_libraries(ballast_torch_shared PRIVATE ${torch_parts} ${CMAKE_DL_LIBS})
if(BALLAST_CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_kernels.cmake)
endif()
target_link_options(ballast_torch_shared PRIVATE LINKER:-z,now,--as-needed)
set_target_properties(ballast_torch_shared PROPERTIES
  OUTPUT_NAME ballast_torch LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_library(ballast_torch_built INTERFACE)
add_dependencies(ballast_torch_built ballast_torch_shared)
target_link_libraries(ballast_engine INTERFACE ballast_torch_built)
