#pragma once

namespace ballast {

// Hooks MKL's allocator, if LibTorch has one that can be hooked. Call it before MKL is first used.
void HookLibraryBuffers();

// Has MKL free whatever buffers it still keeps.
void FreeLibraryCaches();

// MKL's own cache is off, so it maps a buffer and faults it in for each product, and an operator such as
// attention makes hundreds. While one of these lives, freed buffers are handed out again. There are never
// more of them than MKL has had in use at once.
class KeptLibraryBuffers {
 public:
  KeptLibraryBuffers();
  KeptLibraryBuffers(const KeptLibraryBuffers&) = delete;
  KeptLibraryBuffers& operator=(const KeptLibraryBuffers&) = delete;
  ~KeptLibraryBuffers();
};

}  // namespace ballast
