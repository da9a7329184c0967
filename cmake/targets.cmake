# Settings for every target of the project's own code.
add_library(ballast_options INTERFACE)
target_include_directories(ballast_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(ballast_options INTERFACE
  -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Werror -Wno-missing-field-initializers)
target_compile_definitions(ballast_options INTERFACE BALLAST_VERSION="${PROJECT_VERSION}")

# ballast_library(NAME FOLDER [PUBLIC targets...] [PRIVATE targets...]) makes ballast_NAME of the sources in
# FOLDER, apart from a main.cc.
function(ballast_library name folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "PUBLIC;PRIVATE")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(ballast_${name} STATIC ${sources})
  target_link_libraries(ballast_${name} PUBLIC ballast_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
