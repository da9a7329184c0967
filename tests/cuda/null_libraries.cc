// cuBLAS and cuBLASLt. A function that reads none of its arguments declares none. Every product is logged as
// one launch on the default stream, with the mode that says whether it may use TF32.

#include <format>

#include "tests/cuda/null_devices.h"

namespace {

using ballast::null_cuda::Call;
using ballast::null_cuda::Devices;

thread_local int math_mode = 0;

int Multiply() {
  return Call("cublasGemm", [](Devices& devices) {
    devices.RunKernel("launch", std::format("cublas-mode-{}", math_mode), nullptr);
  });
}

int Create(void** handle) {
  *handle = &Devices::Get();
  return 0;
}

}  // namespace

extern "C" {

int cublasCreate_v2(void** handle) {
  return Call(__func__, [&](Devices& /*devices*/) { return Create(handle); });
}
int cublasDestroy_v2() { return 0; }
int cublasSetStream_v2() { return 0; }
int cublasSetWorkspace_v2() { return 0; }
int cublasSetPointerMode_v2() { return 0; }

int cublasGetPointerMode_v2(void* /*handle*/, int* mode) {
  *mode = 0;
  return 0;
}

int cublasSetMathMode(void* /*handle*/, int mode) {
  math_mode = mode;
  return 0;
}

int cublasGetMathMode(void* /*handle*/, int* mode) {
  *mode = math_mode;
  return 0;
}

int cublasGemmEx() { return Multiply(); }
int cublasGemmStridedBatchedEx() { return Multiply(); }
int cublasSgemm_v2() { return Multiply(); }
int cublasSgemmEx() { return Multiply(); }
int cublasSgemmStridedBatched() { return Multiply(); }
int cublasSgemv_v2() { return Multiply(); }
int cublasSdot_v2() { return Multiply(); }
int cublasDotEx() { return Multiply(); }

int cublasLtMatmulDescCreate(void** handle) { return Create(handle); }
int cublasLtMatmulPreferenceCreate(void** handle) { return Create(handle); }
int cublasLtMatrixLayoutCreate(void** handle) { return Create(handle); }
int cublasLtMatmulDescDestroy() { return 0; }
int cublasLtMatmulPreferenceDestroy() { return 0; }
int cublasLtMatrixLayoutDestroy() { return 0; }
int cublasLtMatmulDescSetAttribute() { return 0; }
int cublasLtMatmulPreferenceSetAttribute() { return 0; }
int cublasLtMatrixLayoutSetAttribute() { return 0; }
int cublasLtMatmul() { return Multiply(); }

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*product*/, void* /*a*/, void* /*b*/, void* /*c*/,
                                   void* /*d*/, void* /*preference*/, int /*wanted*/, void* /*results*/,
                                   int* found) {
  *found = 1;
  return 0;
}

}  // extern "C"
