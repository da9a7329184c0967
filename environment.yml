# What it takes to build and run Ballast. One solve, because LibTorch and gRPC share Protobuf and Abseil.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=15
  - cmake>=3.28
  - ninja
  - ccache
  - mold
  - pkg-config
  - libtorch=2.14.*=cpu*
  - libgrpc=1.83
  - libprotobuf
  - spdlog=1.17
  - prometheus-cpp=1.3
  - libhwy=1.4
  - cli11=2
  - nlohmann_json=3.12
  - yaml-cpp=0.8
  - cpp-httplib=0.43
  - pcre2=10
  - libutf8proc=2.11
  - xxhash=0.8
  - libcurl=8
  - libedit
  - openssl=3
  - zlib
  - gtest=1.17
  - gmock=1.17
