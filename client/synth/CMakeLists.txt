add_executable(ballast-synth main.cc)
target_link_libraries(ballast-synth PRIVATE ballast_families ballast_text)
