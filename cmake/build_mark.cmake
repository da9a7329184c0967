# Writes the source of kBuildMark, a hash of all that the daemon and libballast_torch.so must agree on.
# Usage: cmake -DOUTPUT=FILE -DSETTINGS=TEXT -DSOURCES=FILES -P build_mark.cmake
set(mark "${SETTINGS}")
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  string(SHA256 mark "${mark}${hash}")
endforeach()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
namespace ballast {
extern const char* const kBuildMark = "Ballast build ${mark}";
}
]])
