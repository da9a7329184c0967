# It is preloaded, and also answers to the names by which the driver and NVML are opened.
add_library(null_cuda SHARED null_devices.cc null_driver.cc null_libraries.cc null_runtime.cc)
target_link_libraries(null_cuda PRIVATE ballast_options)
target_include_directories(null_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
# It must bring no library that a package should have had.
target_link_options(null_cuda PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(null_cuda PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME libcuda.so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/null-cuda)
add_custom_command(TARGET null_cuda POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${PROJECT_BINARY_DIR}/null-cuda/libnvidia-ml.so.1)
