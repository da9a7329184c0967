find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE ballast_server ballast_aten GTest::gmock)
# Tests are many and run briefly, so compiling them is what takes the time.
target_compile_options(unit_tests PRIVATE -O1)
add_test(NAME unit COMMAND unit_tests)

add_executable(kernel_bench bench/kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE ballast_engine ballast_aten)
