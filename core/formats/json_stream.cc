#include "core/formats/json_stream.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <istream>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

using SortedJson = nlohmann::json;

constexpr int64_t kLongestValue = kMiB;
constexpr int64_t kNodeBytes = 144;  // A member of an object, with an object or a string of its own.
constexpr int kDeepestStream = 64;

}  // namespace

ChunkReader::int_type ChunkReader::underflow() {
  if (offset_ == end_) return traits_type::eof();
  if (offset_ - value_start_ > kLongestValue)
    FailFile("{} has a value longer than {}", file_.path().native(), FormatBytes(kLongestValue));
  chunk_ = file_.Read(offset_, std::min(kChunkBytes, end_ - offset_));
  offset_ += std::ssize(chunk_);
  setg(chunk_.data(), chunk_.data(), chunk_.data() + chunk_.size());
  return traits_type::to_int_type(chunk_[0]);
}

namespace {

class Builder final : public nlohmann::json_sax<SortedJson> {
 public:
  Builder(std::span<const std::string_view> skipped, const std::string& source, ChunkReader& reader,
          Reservation& charge)
      : skipped_(skipped), source_(source), reader_(reader), charge_(charge) {}

  SortedJson& root() { return root_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool string(std::string& value) override { return Add(value, std::ssize(value)); }
  bool key(std::string& value) override {
    key_ = value;
    return true;
  }
  bool start_object(size_t /*size*/) override { return Add(SortedJson::object()); }
  bool start_array(size_t /*size*/) override { return Add(SortedJson::array()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const SortedJson::exception& /*error*/) override {
    FailFile("{} is not valid JSON, at byte {}", source_, position);
  }

 private:
  bool Add(SortedJson value, int64_t text_bytes = 0) {
    reader_.MarkValueEnd();
    const bool opens = value.is_structured();
    SortedJson* const parent = open_.empty() ? nullptr : open_.back();
    SortedJson* placed = nullptr;
    if (open_.empty()) {
      placed = &(root_ = std::move(value));
    } else if (parent != nullptr && (parent->is_array() || std::ranges::count(skipped_, key_) == 0)) {
      used_ += kNodeBytes + std::ssize(key_) + text_bytes;
      if (used_ > charge_.bytes()) charge_.Grow(used_ - charge_.bytes() + 64 * kKiB);
      placed = parent->is_array() ? &parent->emplace_back(std::move(value))
                                  : &((*parent)[key_] = std::move(value));
    }
    if (opens) open_.push_back(placed);
    if (open_.size() > kDeepestStream) FailFile("{} is nested more than {} deep", source_, kDeepestStream);
    return true;
  }

  const std::span<const std::string_view> skipped_;
  const std::string& source_;
  ChunkReader& reader_;
  Reservation& charge_;
  int64_t used_ = 0;
  SortedJson root_;
  std::vector<SortedJson*> open_;  // Null for what is skipped.
  std::string key_;
};

}  // namespace

JsonValue ReadJsonWithout(std::span<const std::string_view> skipped, const File& file, int64_t offset,
                          int64_t bytes, std::string source, MemoryManager& memory) {
  Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0);
  ChunkReader reader(file, offset, bytes);
  std::istream stream(&reader);
  Builder builder(skipped, source, reader, charge);
  SortedJson::sax_parse(stream, &builder);
  return {std::move(builder.root()), std::move(source), std::move(charge)};
}

}  // namespace ballast
