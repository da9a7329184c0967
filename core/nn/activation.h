#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "core/kernels/rows.h"

namespace ballast {

// A matrix with one row for each token, and a shared handle to the memory that holds it. Copies and views
// keep that memory alive.
class Activation {
 public:
  // What holds the values: a part of an arena, a tensor on a GPU, or only a count of bytes.
  class Storage {
   public:
    virtual ~Storage() = default;

    // The storage of a view of some columns, or null if the view's rows say all there is to say, and it
    // shares this one.
    virtual std::shared_ptr<const Storage> Columns(int64_t /*first*/, int64_t /*columns*/) const {
      return nullptr;
    }
  };

  // What Activation(count, width) takes of a StepArena.
  static int64_t Footprint(int64_t count, int64_t width);

  Activation() = default;
  // Uninitialized f32 on the host, from this thread's Arena.
  Activation(int64_t count, int64_t width);
  // Unless the values are f32 on the host, `rows` has the sizes and no data.
  Activation(std::shared_ptr<const Storage> storage, const Rows& rows)
      : storage_(std::move(storage)), rows_(rows) {}

  const Rows& rows() const { return rows_; }
  // Null in a default-constructed one.
  const std::shared_ptr<const Storage>& storage() const { return storage_; }

  Activation Columns(int64_t first, int64_t columns) const;

 private:
  std::shared_ptr<const Storage> storage_;
  Rows rows_;
};

}  // namespace ballast
