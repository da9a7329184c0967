#include "core/cpu/recurrence.h"

#include <algorithm>

namespace ballast {

int64_t Recurrence::width() const {
  int64_t sum = 0;
  for (const Rows& operand : operands) sum += operand.width;
  return sum;
}

void Recurrence::Run(int64_t row, int64_t count, float* state) const {
  std::vector<Rows> own = operands;
  for (Rows& operand : own) operand = operand.Slice(row, count);
  kernel(own, state);
}

Recurrence Recurrence::CopyInto(const Rows& storage, int64_t row) const {
  Recurrence copy = *this;
  int64_t column = 0;
  for (Rows& operand : copy.operands) {
    const Rows place = storage.Columns(column, operand.width);
    for (int64_t i = 0; i < storage.count; ++i) std::copy_n(operand[row + i], operand.width, place[i]);
    column += operand.width;
    operand = place;
  }
  return copy;
}

}  // namespace ballast
