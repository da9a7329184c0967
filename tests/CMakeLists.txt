find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cc)
set_source_files_properties(unit/chat/reply_parser_test.cc unit/weights/expert_hit_rate_test.cc PROPERTIES
  COMPILE_DEFINITIONS BALLAST_UNIT_TESTS="${CMAKE_CURRENT_SOURCE_DIR}/unit")
add_library(simulated_device OBJECT support/simulated_device.cc)
target_link_libraries(simulated_device PUBLIC ballast_device)
add_library(host_kernels STATIC support/host_kernels.cc support/host_threads.cc)
target_link_libraries(host_kernels PUBLIC ballast_device)
# Kernels read floats as words. A sanitizer would lose its way among the fibers.
target_compile_options(host_kernels PRIVATE -fno-strict-aliasing -fno-sanitize=all)
set_target_properties(host_kernels PROPERTIES UNITY_BUILD OFF)
add_executable(ballastd-simulated support/simulated_daemon.cc)
target_link_libraries(ballastd-simulated PRIVATE simulated_device host_kernels ballast_server ballast_aten)
add_executable(decode_blocks support/decode_blocks.cc)
target_link_libraries(decode_blocks PRIVATE ballast_kernels)

add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE simulated_device ballast_server ballast_torch_shared ballast_aten GTest::gmock)
# Tests are many and run briefly, so compiling them is what takes the time.
target_compile_options(unit_tests PRIVATE -O1)
add_test(NAME unit COMMAND unit_tests)

file(GLOB kernel_test_sources CONFIGURE_DEPENDS gpu_kernels/*.cc)
add_executable(gpu_kernel_tests ${kernel_test_sources})
target_link_libraries(gpu_kernel_tests PRIVATE host_kernels ballast_formats GTest::gmock_main)
target_compile_definitions(gpu_kernel_tests PRIVATE BALLAST_KERNELS="${PROJECT_SOURCE_DIR}/core/torch/kernels")
target_compile_options(gpu_kernel_tests PRIVATE -O1)
add_test(NAME gpu_kernels COMMAND gpu_kernel_tests)

include(races/thread_sanitizer.cmake)

add_executable(kernel_bench bench/kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE ballast_engine ballast_aten)
add_executable(bandwidth_bench bench/bandwidth_bench.cc)
target_link_libraries(bandwidth_bench PRIVATE ballast_kernels ballast_os)
add_executable(sampler_bench bench/sampler_bench.cc)
target_link_libraries(sampler_bench PRIVATE ballast_tasks_generate)
add_executable(tokenizer_bench bench/tokenizer_bench.cc)
target_link_libraries(tokenizer_bench PRIVATE ballast_text)

# So that the linter has its flags. A test builds it as its users would.
add_executable(client_example ../examples/client/generate.cc)
target_link_libraries(client_example PRIVATE Ballast::client)
