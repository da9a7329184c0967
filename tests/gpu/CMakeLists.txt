# What `make gpu-check` builds beside core/.
add_executable(engine_driver engine_driver.cc)
target_link_libraries(engine_driver PRIVATE ballast_engine)
