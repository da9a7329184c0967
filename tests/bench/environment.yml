# The benchmark's peer, apart from the rest because it brings its own libggml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ollama=0.24.*=cpu*
