#pragma once

#include <memory>
#include <mutex>
#include <utility>

namespace ballast {

// A value that is replaced whole while other threads use it. Copies share it.
template <typename T>
class Replaceable {
 public:
  // It stays as it is for as long as the caller keeps it. Null until one has been set.
  std::shared_ptr<T> Get() const {
    const std::scoped_lock lock(shared_->mutex);
    return shared_->value;
  }

  void Set(std::shared_ptr<T> value) {
    const std::scoped_lock lock(shared_->mutex);
    std::swap(shared_->value, value);
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::shared_ptr<T> value;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace ballast
