find_package(CLI11 CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED)
# Beast is only headers, and they come without a package file.
find_path(BEAST_INCLUDE_DIR boost/beast/http/basic_parser.hpp REQUIRED)

ballast_library(admission PUBLIC ballast_formats protobuf::libprotobuf PRIVATE ZLIB::ZLIB OpenSSL::SSL)
ballast_library(stats PUBLIC ballast_engine PRIVATE prometheus-cpp::core)
ballast_library(grpc PUBLIC ballast_admission ballast_stats gRPC::grpc++ PRIVATE ballast_messages absl::log_initialize)
ballast_library(http PUBLIC ballast_grpc)
target_include_directories(ballast_http SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
ballast_library(api PUBLIC ballast_http ballast_messages)
ballast_library(api/ballast PUBLIC ballast_api ballast_estimate_tables)
ballast_library(api/triton PUBLIC ballast_api)
ballast_library(api/openai PUBLIC ballast_api)
ballast_library(api/agents PUBLIC ballast_api_openai)
ballast_library(. NAME server PUBLIC ballast_api_ballast ballast_api_triton ballast_api_agents
  PRIVATE CLI11::CLI11 OpenSSL::SSL)

add_executable(ballastd main.cc)
target_link_libraries(ballastd PRIVATE ballast_server)
