# What the kernels' tests link, for linux-aarch64.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libhwy>=1.3
  - libutf8proc
