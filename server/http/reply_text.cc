#include "server/http/reply_text.h"

#include <algorithm>

namespace ballast {

void ReplyText::AddList(size_t count, Item item) {
  if (count == 0) return;
  AddEach(2 * count - 1,
          [item = std::move(item)](size_t index) { return index % 2 == 0 ? item(index / 2) : ","; });
}

void ReplyText::MoveTo(std::string& to, size_t size) {
  while (!runs_.empty() && to.size() < size) {
    Run& run = runs_.front();
    const size_t count = std::min(run.text.size() - run.taken, size - to.size());
    to.append(run.text, run.taken, count);
    run.taken += count;
    if (run.taken < run.text.size()) return;
    if (run.made == run.count) {
      runs_.pop_front();
      continue;
    }
    std::string().swap(run.text);  // It may be large, and so may the next.
    run.text = run.item(run.made++);
    run.taken = 0;
  }
}

}  // namespace ballast
