# Compiles core/torch/kernels into libballast_torch.so. It is one file, so nvcc is called as any other tool is, and
# the project's flags, which are GCC's, stay as they are.

# Code for 80 also runs on 86 and 87. The driver compiles the first's PTX for any GPU that none of them suits.
set(BALLAST_CUDA_ARCHITECTURES 75 80 89 90 120 CACHE STRING "The GPUs that Ballast's kernels are compiled for")
find_program(NVCC nvcc REQUIRED)

list(GET BALLAST_CUDA_ARCHITECTURES 0 oldest)
list(TRANSFORM BALLAST_CUDA_ARCHITECTURES REPLACE "(.+)" "-gencode=arch=compute_\\1,code=sm_\\1" OUTPUT_VARIABLE codes)
set(source ${PROJECT_SOURCE_DIR}/core/torch/kernels/cuda_launcher.cu)
# A kernel whose registers spill, or that indexes an array of them, fails the build.
add_custom_command(OUTPUT cuda_launcher.o DEPENDS ${source} DEPFILE cuda_launcher.d VERBATIM
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2 --expt-relaxed-constexpr
          --threads 2 ${codes} -gencode=arch=compute_${oldest},code=compute_${oldest} -Xcompiler -fPIC
          -Xptxas -warn-spills,-warn-lmem-usage -Werror all-warnings -I${PROJECT_SOURCE_DIR}
          -MD -MF cuda_launcher.d -c ${source} -o cuda_launcher.o)
target_sources(ballast_torch_shared PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cuda_launcher.o)
target_link_libraries(ballast_torch_shared PRIVATE ${CUDART_LIBRARY})
