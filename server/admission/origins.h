#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ballast {

// The web pages that may call the daemon and read its replies. Thread-safe once they are added.
class Origins {
 public:
  // Takes SCHEME://HOST with any port, or * for every page. Throws kInvalidArgument for anything else.
  void Add(std::string_view value);
  bool allows_any() const;
  // What allows a request's Origin: itself, or *. Empty if nothing does. It lasts as long as this does.
  std::string_view Find(std::string_view origin) const;

 private:
  std::vector<std::string> allowed_;  // As browsers write them.
};

}  // namespace ballast
