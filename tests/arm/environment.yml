# What `make arm-test` builds and runs with, on x86-64.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-aarch64=15
  - sysroot_linux-aarch64>=2.28
  - qemu-execve-aarch64
