#pragma once

namespace ballast {

// While it lives, LibTorch's operators and Ballast's kernels use no more than so many of this thread's team.
// Unlike at::set_num_threads(), it starts and ends no thread.
class ThreadLimit {
 public:
  explicit ThreadLimit(int most);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

  // The steps that pass have the whole team, as they would alone.
  void LetOthersPass() const;

 private:
  void Use(int threads) const;

  const int whole_;
  const int limited_;
};

}  // namespace ballast
