#include "core/catalog/exported/port_names.h"

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace ballast {
namespace {

// The structures, and the keys within them, are JSON inside strings.
JsonValue ParseInner(const std::string& text, MemoryManager& memory) {
  return JsonValue::Parse(text, "the signature of forward",
                          memory.Reserve(Purpose::kMetadata, Lifetime::kModel,
                                         SaturatingMul(std::ssize(text), JsonValue::kExpansion)));
}

class Namer {
 public:
  Namer(const JsonValue& module, MemoryManager& memory) : module_(module), memory_(memory) {
    const std::vector<JsonValue> calls = module["module_call_graph"].Items();
    if (calls.empty()) module["module_call_graph"].Refuse("but forward is expected in it");
    signature_ = calls[0]["signature"];
  }

  const JsonValue& signature() const { return signature_; }

  JsonValue Tree(std::string_view field) const {
    const std::vector<JsonValue> versioned = ParseInner(signature_[field].String(), memory_).Items();
    if (versioned.size() != 2) signature_[field].Refuse("but a version and a structure are expected");
    return versioned[1];
  }

  // None if its children have only positions.
  std::vector<std::string> KeysOf(const JsonValue& tree) const {
    const std::string context = tree["context"].is_string() ? tree["context"].String() : "";
    std::vector<JsonValue> keys;
    if (tree["type"].StringOr("") == "collections.namedtuple") {
      keys = module_["treespec_namedtuple_fields"][context]["field_names"].AsList();
    } else if (context.starts_with('[')) {
      keys = ParseInner(context, memory_).Items();
      if (!keys.empty() && keys[0].is_array())
        keys = keys[0].Items();  // A dataclass: those that are set come first.
    }
    std::vector<std::string> names;
    for (const JsonValue& key : keys) {
      if (key.is_string()) names.push_back(key.String());
    }
    if (names.size() != tree["children_spec"].AsList().size()) names.clear();
    return names;
  }

  // Its children are named by `keys`, if there are any.
  void AddLeaves(const JsonValue& tree, const std::string& path, const std::vector<std::string>& keys) {
    if (!tree["type"].present()) names_.push_back(path);
    const std::vector<JsonValue> children = tree["children_spec"].AsList();
    for (size_t i = 0; i < children.size(); ++i) {
      const std::string key = i < keys.size() ? keys[i] : std::to_string(i);
      AddLeaves(children[i], path.empty() ? key : Format("{}_{}", path, key), KeysOf(children[i]));
    }
  }

  std::vector<std::string>& names() { return names_; }

 private:
  const JsonValue& module_;
  MemoryManager& memory_;
  JsonValue signature_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<std::string> InputNames(const JsonValue& module, MemoryManager& memory) {
  Namer namer(module, memory);
  const std::vector<JsonValue> both = namer.Tree("in_spec")["children_spec"].Items();
  if (both.size() != 2)
    namer.signature()["in_spec"].Refuse("but arguments and keyword arguments are expected");
  std::vector<std::string> positional;
  for (const JsonValue& name : namer.signature()["forward_arg_names"].AsList())
    positional.push_back(name.String());
  namer.AddLeaves(both[0], positional.empty() ? "input" : "", positional);
  namer.AddLeaves(both[1], "", namer.KeysOf(both[1]));
  return std::move(namer.names());
}

std::vector<std::string> OutputNames(const JsonValue& module, MemoryManager& memory) {
  Namer namer(module, memory);
  const JsonValue tree = namer.Tree("out_spec");
  const std::vector<std::string> keys = namer.KeysOf(tree);
  namer.AddLeaves(tree, "", keys);
  for (size_t i = 0; keys.empty() && i < namer.names().size(); ++i) namer.names()[i] = Format("output_{}", i);
  return std::move(namer.names());
}

}  // namespace ballast
