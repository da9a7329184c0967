# Every folder of the daemon again, under ThreadSanitizer: ballastd-tsan, and unit_tests_tsan. LibTorch's shared
# library is left out, with the tests of it and of the heap's hooks, which a sanitized build does not have.

# No optimization halves the time to compile, which is most of what these cost. The warnings are the plain build's.
set(sanitizer_flags -fsanitize=thread -O0 -g1 -w)
foreach(package CLI11 Protobuf gRPC prometheus-cpp)
  find_package(${package} CONFIG REQUIRED)  # The server's targets of these are not seen outside its folder.
endforeach()
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
get_property(folders GLOBAL PROPERTY BALLAST_LIBRARIES)

# sanitize_like(TARGET PLAIN) gives TARGET the flags of PLAIN, and its dependencies apart from the project's folders.
function(sanitize_like target plain)
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:${plain},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${plain},COMPILE_DEFINITIONS>)
  target_compile_options(${target} PRIVATE $<TARGET_PROPERTY:${plain},COMPILE_OPTIONS> ${sanitizer_flags}
    "SHELL:-include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plain_abseil.h")
  target_link_options(${target} PUBLIC -fsanitize=thread)
  get_target_property(libraries ${plain} LINK_LIBRARIES)
  list(REMOVE_ITEM libraries ${folders})
  target_link_libraries(${target} PUBLIC ${libraries})
  get_target_property(unity ${plain} UNITY_BUILD)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ${unity} LINKER_LANGUAGE CXX)
  add_dependencies(${target} ballast_messages)  # For its generated headers.
endfunction()

set(sanitized_folders)
foreach(folder IN LISTS folders)
  get_target_property(place ${folder} SOURCE_DIR)
  if(place STREQUAL "${PROJECT_SOURCE_DIR}/core" OR place STREQUAL "${PROJECT_SOURCE_DIR}/server")
    get_target_property(sources ${folder} SOURCES)
    add_library(tsan_${folder} OBJECT ${sources})
    sanitize_like(tsan_${folder} ${folder})
    list(APPEND sanitized_folders tsan_${folder})
  endif()
endforeach()
# A race does not depend on the instruction set, so one is enough. Highway's operations are slow unless inlined.
target_compile_definitions(tsan_ballast_kernels PRIVATE HWY_COMPILE_ONLY_STATIC)
target_compile_options(tsan_ballast_kernels PRIVATE -O1)
set_target_properties(tsan_ballast_base PROPERTIES UNITY_BUILD ${CMAKE_UNITY_BUILD})

add_executable(ballastd-tsan ${PROJECT_SOURCE_DIR}/server/main.cc)
sanitize_like(ballastd-tsan ballastd)
target_link_libraries(ballastd-tsan PRIVATE ${sanitized_folders})
# Or gRPC would call this program's instrumented copies of inline functions, under locks that the sanitizer cannot see.
target_link_options(ballastd-tsan PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/export_nothing.map)

set(sanitized_tests ${unit_sources})
# The simulation of hit rates has one thread, and would take half a minute here.
list(FILTER sanitized_tests EXCLUDE REGEX "/unit/(torch/|memory/heap/|weights/expert_hit_rate|main\\.cc$)")
# It is compiled plainly, so that the linter has its flags.
add_library(tsan_main OBJECT races/unit_main.cc)
target_link_libraries(tsan_main PRIVATE ballast_options GTest::gmock)
add_executable(unit_tests_tsan ${sanitized_tests} support/simulated_device.cc)
sanitize_like(unit_tests_tsan ballastd)
target_link_libraries(unit_tests_tsan PRIVATE tsan_main ${sanitized_folders} GTest::gmock)
add_test(NAME unit_tsan COMMAND unit_tests_tsan)
