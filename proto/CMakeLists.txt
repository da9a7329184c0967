find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)

set(protos ballast/v1/ballast inference/inference grpc/health/v1/health grpc/reflection/v1/reflection)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
list(TRANSFORM protos APPEND .proto OUTPUT_VARIABLE inputs)
list(TRANSFORM protos PREPEND ${generated}/ OUTPUT_VARIABLE stems)
list(TRANSFORM stems APPEND .pb.cc OUTPUT_VARIABLE messages)
list(TRANSFORM stems APPEND .pb.h OUTPUT_VARIABLE headers)
set(stub ${generated}/ballast/v1/ballast.grpc.pb)

# descriptors.bin lets tools and tests use the services without generating code.
add_custom_command(
  OUTPUT ${messages} ${headers} ${stub}.cc ${stub}.h ${CMAKE_CURRENT_BINARY_DIR}/descriptors.bin
  COMMAND protobuf::protoc -I . --cpp_out=${generated}
          --descriptor_set_out=${CMAKE_CURRENT_BINARY_DIR}/descriptors.bin ${inputs}
  COMMAND protobuf::protoc -I . --grpc_out=${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ballast/v1/ballast.proto
  DEPENDS ${inputs}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_library(ballast_messages STATIC ${messages})
target_include_directories(ballast_messages SYSTEM PUBLIC ${generated})
target_link_libraries(ballast_messages PUBLIC protobuf::libprotobuf)

set_target_properties(ballast_messages PROPERTIES UNITY_BUILD OFF)

add_library(ballast_stub STATIC ${stub}.cc)
target_link_libraries(ballast_stub PUBLIC ballast_messages gRPC::grpc++)
