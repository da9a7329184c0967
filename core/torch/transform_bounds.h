#pragma once

namespace ballast {

// Makes each of LibTorch's Fourier transforms charge the most that MKL can want for it before it begins,
// whichever operator or script calls it. That is over thirty times the signal, and MKL handles a refusal
// poorly.
void BoundTransforms();

}  // namespace ballast
