# Three components: `programs`; `torch`, their add-on; and `client`, the library for find_package(Ballast).
include(CMakePackageConfigHelpers)

# The programs find their libraries where they were linked; scripts/package.sh points its copies at its own. If the
# path were to change on installing, CMake would pad it with empty entries, and each means the current folder.
# Outside a package, ../lib is no folder of theirs: from a copy in /tmp/x it would be one that anyone can make.
function(install_in_bin component)
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${ARGN} DESTINATION bin COMPONENT ${component})
endfunction()

install_in_bin(programs ballastd ballast)
if(BALLAST_TORCH)
  install_in_bin(torch ballast_torch_shared)
endif()
install(FILES deploy/systemd/ballastd.service deploy/systemd/ballastd.yaml DESTINATION share/ballast COMPONENT programs)
install(FILES LICENSE README.md DESTINATION share/doc/ballast COMPONENT programs)
install(DIRECTORY ${PROJECT_BINARY_DIR}/licenses DESTINATION share COMPONENT programs)
install(DIRECTORY docs DESTINATION share/doc/ballast COMPONENT programs)

install(TARGETS ballast_client ballast_stub ballast_messages ballast_base DESTINATION lib COMPONENT client)
install(FILES client/client.h DESTINATION include/ballast/client COMPONENT client)
install(FILES core/base/error.h core/base/format.h DESTINATION include/ballast/core/base COMPONENT client)
install(FILES ${PROJECT_BINARY_DIR}/proto/generated/ballast/v1/ballast.pb.h proto/ballast/v1/ballast.proto
  DESTINATION include/ballast/ballast/v1 COMPONENT client)
find_package(Protobuf CONFIG REQUIRED)
configure_package_config_file(cmake/BallastConfig.cmake.in BallastConfig.cmake INSTALL_DESTINATION lib/cmake/Ballast)
write_basic_package_version_file(BallastConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/BallastConfig.cmake ${PROJECT_BINARY_DIR}/BallastConfigVersion.cmake
  DESTINATION lib/cmake/Ballast COMPONENT client)
