add_executable(ballast-synth synth.cc)
target_link_libraries(ballast-synth PRIVATE ballast_plan)
