# XGrammar, as a static library. Its own CMake would add Python's bindings, link-time optimization and -Werror.
set(XGRAMMAR_SOURCE "" CACHE PATH "The folder that scripts/xgrammar.sh has filled")
if(NOT EXISTS "${XGRAMMAR_SOURCE}/include/xgrammar/xgrammar.h")
  message(FATAL_ERROR "Run `scripts/xgrammar.sh FOLDER`, and configure with -DXGRAMMAR_SOURCE=FOLDER")
endif()

# Ballast writes its own EBNF, so the converters from other forms are left out. Nearly all the time that a grammar
# takes is spent in the first of these lists, so the second is optimized less, and compiles sooner.
set(xgrammar_masks compiled_grammar earley_parser grammar_compiler grammar_matcher tokenizer_info)
set(xgrammar_rest fsm fsm_builder grammar grammar_builder grammar_functor grammar_parser grammar_printer
  suffix_automata testing support/logging support/recursion_guard)
foreach(sources IN ITEMS xgrammar_masks xgrammar_rest)
  list(TRANSFORM ${sources} REPLACE "(.+)" "${XGRAMMAR_SOURCE}/cpp/\\1.cc")
endforeach()

add_library(xgrammar_masks OBJECT ${xgrammar_masks})
add_library(xgrammar STATIC ${xgrammar_rest} $<TARGET_OBJECTS:xgrammar_masks>)
target_compile_options(xgrammar PRIVATE -O1)
foreach(part IN ITEMS xgrammar xgrammar_masks)
  target_include_directories(${part} SYSTEM
    PUBLIC ${XGRAMMAR_SOURCE}/include ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include
    PRIVATE ${XGRAMMAR_SOURCE}/cpp ${XGRAMMAR_SOURCE}/3rdparty/picojson)
  target_compile_definitions(${part} PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
  target_compile_options(${part} PRIVATE -w "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/xgrammar_prelude.h")
  set_target_properties(${part} PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# The package carries the notices. picojson's is the comment that opens its header.
file(READ ${XGRAMMAR_SOURCE}/3rdparty/picojson/picojson.h picojson LIMIT 4096)
string(FIND "${picojson}" "#pragma once" notice_length)
string(SUBSTRING "${picojson}" 0 ${notice_length} picojson)
file(WRITE ${PROJECT_BINARY_DIR}/licenses/picojson/LICENSE "${picojson}")
file(COPY ${XGRAMMAR_SOURCE}/LICENSE ${XGRAMMAR_SOURCE}/NOTICE DESTINATION ${PROJECT_BINARY_DIR}/licenses/xgrammar)
file(COPY ${XGRAMMAR_SOURCE}/3rdparty/dlpack/LICENSE DESTINATION ${PROJECT_BINARY_DIR}/licenses/dlpack)
