#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "core/chat/argument_readers.h"
#include "core/chat/dialect.h"

namespace ballast {

// Reads the calls that follow one mark: a single one, or a list.
class CallReader {
 public:
  enum class Event : uint8_t {
    kWaiting,  // It needs more text. arguments() may have grown.
    kBegun,    // It is certain that tool() is called.
    kWhole,    // arguments() are all that there will be, even if they broke off.
    kOver,     // No call follows. unclaimed() is content.
  };

  // `lead` is what was read of the calls already. The form and the tools outlive it.
  CallReader(const CallForm& form, std::span<const CallableTool> tools, std::string_view lead,
             std::pmr::memory_resource* heap);

  // Goes on after a name that the caller has read.
  void SkipToArguments(std::string_view name);
  Event Read(ReplyCursor& text);

  const CallableTool& tool() const { return *tool_; }
  std::string_view arguments() const { return arguments_; }
  // What it has read that belongs to no call.
  std::string_view unclaimed() const { return unclaimed_; }

 private:
  enum class State : uint8_t {
    kOpening,
    kBeforeCall,
    kAfterCall,
    // Where a call is a JSON object.
    kBeforeKey,
    kKey,
    kColon,
    kBeforeValue,
    kValue,
    // Where its name stands before its arguments.
    kName,
    kAfterName,
    kId,
    kBeforeArguments,
    // In both.
    kArguments,
    kKnownArguments,  // They were read before the call was certain.
    kOver,
  };
  // Nothing, if there is more to read before anything happens.
  using Outcome = std::optional<Event>;

  Outcome Step(ReplyCursor& text);
  Outcome StartCall(ReplyCursor& text);
  Outcome FindNextCall(ReplyCursor& text);
  Outcome StartMember(ReplyCursor& text);
  Outcome StartValue(ReplyCursor& text);
  Outcome ReadKeyOrValue(ReplyCursor& text);
  Outcome EndMember();
  Outcome ReadName(ReplyCursor& text);
  Outcome PassNameEnd(ReplyCursor& text);
  Outcome BeginArguments(ArgumentSyntax syntax);
  Outcome ReadArguments(ReplyCursor& text);
  // False if it is not offered.
  bool FindTool(std::string_view name);
  bool at_arguments_key() const { return key_ == R"("arguments")" || key_ == R"("parameters")"; }

  const CallForm& form_;
  const std::span<const CallableTool> tools_;
  std::pmr::memory_resource* const heap_;
  State state_ = State::kOpening;
  bool in_list_ = false;
  std::pmr::string unclaimed_;

  // Of the call that is being read.
  const CallableTool* tool_ = nullptr;
  bool in_object_ = false;
  bool begun_ = false;
  bool has_unknown_member_ = false;
  std::pmr::string key_;  // With its quotes.
  std::pmr::string value_;
  std::pmr::string arguments_;
  std::variant<JsonCopier, LiteralArguments, XmlArguments> reader_;
};

}  // namespace ballast
