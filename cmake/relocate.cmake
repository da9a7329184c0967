# Makes a packaged program look for libraries beside itself, and nowhere else.
# Usage: cmake -DPROGRAM=FILE -P relocate.cmake
file(RPATH_SET FILE "${PROGRAM}" NEW_RPATH "$ORIGIN/../lib")
