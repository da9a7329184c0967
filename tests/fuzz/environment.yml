# libFuzzer comes only with Clang. The libraries are the build environment's.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22
  - compiler-rt=22
  - llvm-openmp=22
  - gxx=15
