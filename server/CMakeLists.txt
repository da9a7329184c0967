find_package(CLI11 CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED)
# Its package file would link compression, which nothing here uses.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

ballast_library(admission admission PUBLIC ballast_formats protobuf::libprotobuf PRIVATE ZLIB::ZLIB OpenSSL::SSL)
ballast_library(stats stats PUBLIC ballast_engine PRIVATE prometheus-cpp::core)
ballast_library(rpc rpc PUBLIC ballast_admission ballast_stats gRPC::grpc++ PRIVATE absl::log_initialize)
ballast_library(services services PUBLIC ballast_rpc ballast_estimator)
ballast_library(server . PUBLIC ballast_services PRIVATE CLI11::CLI11 OpenSSL::SSL)
target_include_directories(ballast_server SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})

add_executable(ballastd main.cc)
target_link_libraries(ballastd PRIVATE ballast_server)
