find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_library(simulated_device OBJECT support/simulated_device.cc)
target_link_libraries(simulated_device PUBLIC ballast_device)
add_executable(ballastd-simulated support/simulated_daemon.cc)
target_link_libraries(ballastd-simulated PRIVATE simulated_device ballast_server ballast_aten)

add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE simulated_device ballast_server ballast_aten GTest::gmock)
# Tests are many and run briefly, so compiling them is what takes the time.
target_compile_options(unit_tests PRIVATE -O1)
add_test(NAME unit COMMAND unit_tests)

# The folders below LibTorch again, with their tests, under ThreadSanitizer.
set(sanitized_libraries)
foreach(path base kernels os memory formats text chat/jinja chat weights state families catalog/exported catalog estimate scheduler)
  string(REPLACE "/" "_" folder ${path})
  get_target_property(sources ballast_${folder} SOURCES)
  file(GLOB tests CONFIGURE_DEPENDS unit/${path}/*.cc)
  add_library(tsan_${folder} OBJECT ${sources} ${tests})
  # The folder's own flags, and its dependencies from outside the project.
  get_target_property(libraries ballast_${folder} LINK_LIBRARIES)
  list(FILTER libraries EXCLUDE REGEX "^ballast_")
  target_include_directories(tsan_${folder} PRIVATE $<TARGET_PROPERTY:ballast_${folder},INCLUDE_DIRECTORIES>)
  target_compile_definitions(tsan_${folder} PRIVATE $<TARGET_PROPERTY:ballast_${folder},COMPILE_DEFINITIONS>)
  target_compile_options(tsan_${folder} PRIVATE $<TARGET_PROPERTY:ballast_${folder},COMPILE_OPTIONS> -O1 -g1 -fsanitize=thread)
  target_link_libraries(tsan_${folder} PUBLIC ${libraries} GTest::gmock)
  get_target_property(unity ballast_${folder} UNITY_BUILD)
  set_target_properties(tsan_${folder} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ${unity})
  list(APPEND sanitized_libraries tsan_${folder})
endforeach()
# Oniguruma's header and the C library's regex.h, which GoogleTest includes, define the same names.
set_source_files_properties(${PROJECT_SOURCE_DIR}/core/text/oniguruma_regex.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(tsan_weights PRIVATE support/simulated_device.cc)
add_executable(unit_tests_tsan)
target_link_libraries(unit_tests_tsan PRIVATE ${sanitized_libraries} GTest::gmock_main)
target_link_options(unit_tests_tsan PRIVATE -fsanitize=thread)
add_test(NAME unit_tsan COMMAND unit_tests_tsan)

add_executable(kernel_bench bench/kernel_bench.cc)
target_link_libraries(kernel_bench PRIVATE ballast_engine ballast_aten)
add_executable(bandwidth_bench bench/bandwidth_bench.cc)
target_link_libraries(bandwidth_bench PRIVATE ballast_kernels)
add_executable(tokenizer_bench bench/tokenizer_bench.cc)
target_link_libraries(tokenizer_bench PRIVATE ballast_text)

# So that the linter has its flags. A test builds it as its users would.
add_executable(client_example ../examples/client/generate.cc)
target_link_libraries(client_example PRIVATE Ballast::client)
