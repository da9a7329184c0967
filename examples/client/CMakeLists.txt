cmake_minimum_required(VERSION 3.28)
project(BallastExample LANGUAGES CXX)

find_package(Ballast REQUIRED)

add_executable(generate generate.cc)
target_link_libraries(generate PRIVATE Ballast::client)
