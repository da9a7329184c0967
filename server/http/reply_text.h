#pragma once

#include <functional>
#include <list>
#include <string>

namespace ballast {

// Text that waits to be sent. Long runs of it are made only as they are taken.
class ReplyText {
 public:
  using Item = std::function<std::string(size_t index)>;

  void Add(std::string text) { runs_.push_back({.text = std::move(text)}); }
  // The items are made in order, after all that has been added before them.
  void AddEach(size_t count, Item item) { runs_.push_back({.count = count, .item = std::move(item)}); }
  // The same, with commas between them.
  void AddList(size_t count, Item item);

  bool empty() const { return runs_.empty(); }
  // Takes from its start, until it is empty or `to` has that size.
  void MoveTo(std::string& to, size_t size);

 private:
  struct Run {
    std::string text;
    size_t taken = 0;  // Of that.
    size_t count = 0;
    size_t made = 0;  // Of those.
    Item item;
  };

  std::list<Run> runs_;
};

}  // namespace ballast
