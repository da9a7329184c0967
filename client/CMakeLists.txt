find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)

ballast_library(. NAME client PUBLIC ballast_base ballast_messages PRIVATE ballast_stub)
ballast_library(hub PUBLIC ballast_formats PRIVATE CURL::libcurl OpenSSL::Crypto)
ballast_library(cli PUBLIC ballast_client ballast_hub ballast_estimate_tables CLI11::CLI11 PRIVATE ballast_kernels ${EDIT_LIBRARY})

add_executable(ballast cli/main.cc)
target_link_libraries(ballast PRIVATE ballast_cli)
add_library(Ballast::client ALIAS ballast_client)
