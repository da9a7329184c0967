#include "core/text/oniguruma_regex.h"

#include <oniguruma.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <string>

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

// A search keeps an entry for each place that it may go back to, so about one for each letter of a word.
constexpr size_t kFirstStackEntries = 512;
constexpr size_t kMostStackEntries = size_t{1} << 24;
constexpr size_t kStackEntryBytes = 64;  // 32, twice over while the stack moves.
constexpr size_t kRetries = 10'000'000;  // Oniguruma's own limit for one match.
constexpr size_t kRetriesPerByte = 16;

const OnigUChar* OnigBytes(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string OnigurumaMessage(int code, OnigErrorInfo info = {}) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> text{};
  const int size = onig_error_code_to_str(text.data(), code, &info);
  return RepairUtf8({reinterpret_cast<const char*>(text.data()), static_cast<size_t>(size)});
}

// What a thread keeps from one search to the next.
struct SearchState {
  std::unique_ptr<OnigMatchParam, decltype(&onig_free_match_param)> limits{onig_new_match_param(),
                                                                           onig_free_match_param};
  std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region{
      onig_region_new(), [](OnigRegion* own) { onig_region_free(own, 1); }};
};

}  // namespace

OnigurumaRegex::OnigurumaRegex(std::string_view source) : regex_(nullptr, onig_free) {
  static std::mutex compiling;  // The library fills its tables on first use.
  const std::scoped_lock lock(compiling);
  OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  onig_initialize(&utf8, 1);
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const int result = onig_new(&regex, OnigBytes(source), OnigBytes(source) + source.size(), ONIG_OPTION_NONE,
                              utf8, ONIG_SYNTAX_DEFAULT, &info);
  if (result != ONIG_NORMAL) FailFile("{}", OnigurumaMessage(result, info));
  regex_.reset(regex);
}

std::optional<Pattern::Match> OnigurumaRegex::Find(std::string_view text, size_t from,
                                                   std::pmr::memory_resource* heap) const {
  thread_local const SearchState state;
  if (!state.limits || !state.region) throw std::bad_alloc();
  const OnigUChar* const begin = OnigBytes(text);
  const OnigUChar* const end = begin + text.size();
  const auto search = [&](size_t entries) {
    onig_set_match_stack_limit_size_of_match_param(state.limits.get(), entries);
    onig_set_retry_limit_in_search_of_match_param(state.limits.get(),
                                                  kRetries + kRetriesPerByte * text.size());
    return onig_search_with_param(regex_.get(), begin, end, begin + from, end, state.region.get(),
                                  ONIG_OPTION_NONE, state.limits.get());
  };
  int result = search(kFirstStackEntries);
  for (size_t entries = 2 * kFirstStackEntries;
       result == ONIGERR_MATCH_STACK_LIMIT_OVER && entries <= kMostStackEntries; entries *= 2) {
    // This is never touched, and stands for the stack, which the library allocates itself.
    std::pmr::string room(heap);
    room.reserve(entries * kStackEntryBytes);
    result = search(entries);
  }
  if (result == ONIG_MISMATCH) return std::nullopt;
  if (result < 0) {
    Fail(ErrorCode::kResourceExhausted, "the tokenizer's pattern gave up on this text: {}",
         OnigurumaMessage(result));
  }
  // \K inside a lookbehind can put the start before `from`.
  const size_t first = std::max<size_t>(state.region->beg[0], from);
  return Pattern::Match{first, std::max<size_t>(state.region->end[0], first)};
}

}  // namespace ballast
