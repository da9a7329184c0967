# Reference implementations, stock clients and linters. Only make test, lint and bench install these.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=*=cpu*
  - transformers>=5.17,<6
  - tritonclient
  - openai
  - peft
  - grpcio
  - protobuf
  - grpcurl
  - prometheus_client
  - prometheus
  - docker-compose
  - kustomize
  - pytest
  - ruff=0.16
  - mypy
  - clang-tools=22
  - clang-22  # For the intrinsics that clang-tidy reads.
  - scikit-learn
  - pillow
  - pip
  - pip:
      - sentence-transformers>=5.3,<6  # conda-forge's build holds transformers at 4
      - grafana-foundation-sdk==1769699379!11.6.0
      - onnxruntime
