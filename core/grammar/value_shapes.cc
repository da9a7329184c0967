#include "core/grammar/value_shapes.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/base/error.h"
#include "core/grammar/regex_parser.h"
#include "core/grammar/schema_cases.h"
#include "core/grammar/string_formats.h"

namespace ballast {
namespace {

// No answer is that long, and XGrammar's counts have 32 bits.
constexpr int64_t kLargestCount = 1'000'000;

CountRange Reachable(CountRange count) {
  return count.bounded() || count.least > kLargestCount ? count.Within({0, kLargestCount}) : count;
}

class ShapeReader {
 public:
  ShapeReader(const SchemaDocument& document, Ebnf& grammar)
      : document_(document), grammar_(grammar), cases_(document, grammar) {}

  // Shapes are read in turn and not by recursion, since references can make a chain of any length.
  std::vector<ValueShape> Read(uint32_t types) {
    IndexOf({&document_.root()}, types);
    std::vector<ValueShape> shapes;
    while (shapes.size() < sources_.size()) shapes.push_back(ShapeOf(*sources_[shapes.size()]));
    return shapes;
  }

  std::string PathOf(ShapeIndex index) const {
    const Schemas& schemas = sources_[index]->schemas;
    return schemas.empty() ? "#" : document_.PathOf(*schemas[0]);
  }

 private:
  struct Source {
    auto operator<=>(const Source&) const = default;

    Schemas schemas;
    uint32_t types;
    const Json* key_patterns;  // For a dictionary's keys, its `patternProperties` if it has any.
  };

  ShapeIndex IndexOf(Schemas schemas, uint32_t types = JsonTypes::kAll, const Json* key_patterns = nullptr) {
    grammar_.Spend(256 + 32 * std::ssize(schemas));
    const auto [entry, is_new] =
        indices_.try_emplace({std::move(schemas), types, key_patterns}, sources_.size());
    if (is_new) sources_.push_back(&entry->first);
    return entry->second;
  }

  ValueShape ShapeOf(const Source& source) {
    ValueShape shape;
    for (const SchemaCase& one : cases_.Of(source.schemas)) {
      const size_t before = shape.size();
      if (one.constants) {
        AddConstants(one, source, shape);
      } else {
        AddTypes(one, source, shape);
      }
      grammar_.Spend(2 * static_cast<int64_t>(sizeof(ValueForm) * (shape.size() - before)));
      if (shape.size() > before) cases_.CheckRivals(one);
    }
    return shape;
  }

  void AddConstants(const SchemaCase& one, const Source& source, ValueShape& shape) {
    const auto refuse = [&](uint32_t type, std::initializer_list<std::string_view> keywords) {
      if ((one.types & type) == 0) return;
      for (const std::string_view keyword : keywords) {
        for (const Json* value : cases_.Values(one, keyword))
          document_.RefuseUnenforced(*value, "beside 'enum' or 'const'");
      }
    };
    refuse(JsonTypes::kString, {"pattern"});
    refuse(JsonTypes::kArray, {"items", "prefixItems", "unevaluatedItems", "uniqueItems"});
    refuse(JsonTypes::kObject, {"properties", "required", "additionalProperties", "unevaluatedProperties",
                                "patternProperties", "propertyNames"});
    if (source.key_patterns != nullptr)
      document_.RefuseUnenforced(*source.key_patterns, "beside 'enum' or 'const'");
    for (const Json* value : *one.constants) {
      if ((JsonTypes::Of(*value) & source.types) != 0) shape.emplace_back(ConstantForm{value});
    }
  }

  void AddTypes(const SchemaCase& one, const Source& source, ValueShape& shape) {
    const uint32_t types = one.WrittenTypes() & source.types;
    if ((types & JsonTypes::kNull) != 0) shape.emplace_back(RuleForm{R"("null")"});
    if ((types & JsonTypes::kBoolean) != 0) shape.emplace_back(RuleForm{R"("true" | "false")"});
    if ((types & JsonTypes::kNumber) != 0) AddNumberForm(one.numbers, types, shape);
    if ((types & JsonTypes::kString) != 0 && !Reachable(one.length).empty())
      shape.emplace_back(StringOf(one, source.key_patterns));
    if ((types & JsonTypes::kArray) != 0) shape.emplace_back(ListOf(one));
    if ((types & JsonTypes::kObject) != 0 && !one.members.empty())
      shape.push_back(one.is_dictionary ? ValueForm(DictionaryOf(one)) : ValueForm(RecordOf(one)));
  }

  void AddNumberForm(NumberRange range, uint32_t types, ValueShape& shape) {
    if ((types & JsonTypes::kFraction) == 0) range.multiple_of = std::max<int64_t>(range.multiple_of, 1);
    const auto [entry, is_new] = numbers_.try_emplace({range.least, range.most, range.multiple_of});
    if (is_new) entry->second = AddNumbers(grammar_, range);
    if (entry->second) shape.emplace_back(RuleForm{*entry->second});
  }

  std::optional<RegexNode> RegexOf(std::string_view text, RegexMatch match, const Json& keyword) {
    std::variant<RegexNode, std::string> parsed = ParseRegex(WithoutLookAhead(text), match, grammar_);
    if (RegexNode* regex = std::get_if<RegexNode>(&parsed)) return std::move(*regex);
    document_.RefuseUnenforced(keyword, "since it has " + std::get<std::string>(parsed));
    return std::nullopt;
  }

  StringForm StringOf(const SchemaCase& one, const Json* key_patterns) {
    // A format is only a note where there is a pattern, which libraries then write to say the same.
    std::vector<const Json*> rules = cases_.Values(one, "pattern");
    if (key_patterns != nullptr) rules.push_back(key_patterns);
    const bool has_pattern = !rules.empty();
    if (!has_pattern) rules = cases_.Values(one, "format");

    const CountRange length = Reachable(one.length);
    StringForm form{.least = length.least};
    const Json* followed = nullptr;
    for (const Json* rule : rules) {
      if (followed != nullptr && *followed == *rule) continue;
      const std::string& text =
          rule == key_patterns ? rule->begin().key() : rule->get_ref<const std::string&>();
      if (!has_pattern && IsUnenforcedFormat(text)) document_.RefuseUnenforced(*rule, "for " + Quoted(text));
      const std::optional<std::string> source = has_pattern ? text : FormatRegex(text);
      if (!source) continue;
      if (followed != nullptr) {
        document_.RefuseUnenforced(*rule, "beside another for the same string");
        continue;
      }
      followed = rule;
      form.regex = RegexOf(*source, has_pattern ? RegexMatch::kAnywhere : RegexMatch::kWhole, *rule);
      if (form.regex && !form.regex->Narrow(length)) {
        document_.RefuseUnenforced(*rule, "together with that 'minLength' or 'maxLength'");
        form.regex.reset();
      }
    }
    if (!form.regex && length.bounded())
      form.regex = RegexNode::Repeat(RegexNode::Character(CharacterSet::All()), length);
    return form;
  }

  ListForm ListOf(const SchemaCase& one) {
    for (const Json* unique : cases_.Values(one, "uniqueItems")) {
      if (*unique == true && one.items.most > 1) document_.RefuseUnenforced(*unique);
    }
    ListForm form{.count = Reachable(one.items)};
    for (size_t i = 0; i <= one.positions; ++i) form.items.push_back(IndexOf(cases_.OfItem(one, i)));
    return form;
  }

  DictionaryForm DictionaryOf(const SchemaCase& one) {
    const Json* key_patterns = nullptr;
    for (const Json* patterns : cases_.Values(one, "patternProperties")) {
      if (patterns->empty()) continue;
      if (key_patterns != nullptr || patterns->size() > 1)
        document_.RefuseUnenforced(*patterns, "with more than one pattern");
      key_patterns = patterns;
    }
    // A grammar cannot stop a key from coming twice, and then it counts once.
    for (const Json* least : cases_.Values(one, "minProperties")) {
      if (*least > 1) document_.RefuseUnenforced(*least, "above 1 where the names are free");
    }
    return {IndexOf(cases_.Values(one, "propertyNames"), JsonTypes::kString, key_patterns),
            IndexOf(cases_.OfMember(one, std::nullopt)), Reachable(one.members)};
  }

  RecordForm RecordOf(const SchemaCase& one) {
    for (const std::string_view keyword : {"patternProperties", "propertyNames"}) {
      for (const Json* value : cases_.Values(one, keyword)) {
        // zod says so of every record.
        const bool says_nothing = value->empty() || *value == true || *value == Json{{"type", "string"}};
        if (!says_nothing && !one.names.empty())
          document_.RefuseUnenforced(*value, "beside named properties");
      }
    }
    for (const Json* least : cases_.Values(one, "minProperties")) {
      if (*least > std::max<size_t>(one.required.size(), 1))
        document_.RefuseUnenforced(*least, "above the number of required properties");
    }
    for (const Json* most : cases_.Values(one, "maxProperties")) {
      if (*most < one.names.size()) document_.RefuseUnenforced(*most, "below the number of named properties");
    }
    RecordForm form{.may_be_empty = one.members.least == 0};
    for (const std::string_view name : one.names) {
      form.members.push_back({name, IndexOf(cases_.OfMember(one, name)), one.IsAlwaysWritten(name)});
      form.may_be_empty = form.may_be_empty && !form.members.back().required;
    }
    return form;
  }

  const SchemaDocument& document_;
  Ebnf& grammar_;
  SchemaCases cases_;
  std::map<Source, ShapeIndex> indices_;
  std::vector<const Source*> sources_;  // By index.
  std::map<std::tuple<long double, long double, int64_t>, std::optional<std::string>> numbers_;
};

// Which shapes have a value that ends. A schema may contradict itself, or require itself for ever, and a
// grammar that led a model into such a part would leave it no way out.
class ShapePruner {
 public:
  ShapePruner(std::vector<ValueShape>& shapes, Ebnf& grammar) : shapes_(shapes), possible_(shapes.size()) {
    for (bool changed = true; changed;) {
      changed = false;
      // Most shapes come before those that they use.
      for (size_t i = shapes.size(); i-- > 0;) {
        if (possible_[i]) continue;
        possible_[i] = std::ranges::any_of(shapes[i], [&](const ValueForm& form) {
          const auto* record = std::get_if<RecordForm>(&form);
          grammar.Spend(record != nullptr ? 1 + std::ssize(record->members) : 1);
          return IsPossible(form);
        });
        changed = changed || possible_[i];
      }
    }
  }

  // The shape that is to blame if the first is impossible.
  std::optional<ShapeIndex> Culprit() const {
    if (possible_[0]) return std::nullopt;
    ShapeIndex index = 0;
    // Only forwards, so that it ends.
    while (shapes_[index].size() == 1 && Obstacle(shapes_[index][0]) > index)
      index = *Obstacle(shapes_[index][0]);
    return index;
  }

  void Prune() {
    for (ValueShape& shape : shapes_) {
      std::erase_if(shape, [&](const ValueForm& form) { return !IsPossible(form); });
      for (ValueForm& form : shape) Trim(form);
    }
  }

 private:
  // An impossible shape that the form cannot do without.
  std::optional<ShapeIndex> Obstacle(const ValueForm& form) const {
    if (const auto* list = std::get_if<ListForm>(&form)) {
      for (int64_t i = 0; i < std::min(list->count.least, std::ssize(list->items)); ++i) {
        if (!possible_[list->items[i]]) return list->items[i];
      }
    } else if (const auto* record = std::get_if<RecordForm>(&form)) {
      for (const RecordForm::Member& member : record->members) {
        if (member.required && !possible_[member.value]) return member.value;
      }
    } else if (const auto* dictionary = std::get_if<DictionaryForm>(&form)) {
      for (const ShapeIndex part : {dictionary->key, dictionary->value}) {
        if (dictionary->count.least > 0 && !possible_[part]) return part;
      }
    }
    return std::nullopt;
  }

  bool IsPossible(const ValueForm& form) const {
    if (Obstacle(form)) return false;
    if (const auto* list = std::get_if<ListForm>(&form)) return !list->count.empty();
    if (const auto* dictionary = std::get_if<DictionaryForm>(&form)) return !dictionary->count.empty();
    const auto* record = std::get_if<RecordForm>(&form);
    return record == nullptr || record->may_be_empty ||
           std::ranges::any_of(record->members, [&](const auto& member) { return possible_[member.value]; });
  }

  void Trim(ValueForm& form) const {
    if (auto* list = std::get_if<ListForm>(&form)) {
      const auto end = std::ranges::find_if(list->items, [&](ShapeIndex item) { return !possible_[item]; });
      if (end != list->items.end()) list->count = list->count.Within({0, end - list->items.begin()});
    } else if (auto* record = std::get_if<RecordForm>(&form)) {
      std::erase_if(record->members,
                    [&](const RecordForm::Member& member) { return !possible_[member.value]; });
    } else if (auto* dictionary = std::get_if<DictionaryForm>(&form)) {
      if (!possible_[dictionary->key] || !possible_[dictionary->value]) dictionary->count.most = 0;
    }
  }

  std::vector<ValueShape>& shapes_;
  std::vector<bool> possible_;
};

}  // namespace

std::vector<ValueShape> ReadShapes(const SchemaDocument& document, bool only_objects, Ebnf& grammar) {
  ShapeReader reader(document, grammar);
  std::vector<ValueShape> shapes = reader.Read(only_objects ? JsonTypes::kObject : JsonTypes::kAll);
  ShapePruner pruner(shapes, grammar);
  if (const std::optional<ShapeIndex> culprit = pruner.Culprit()) {
    FailArgument("{} allows no {} at {}; it contradicts itself there, or requires itself without end",
                 document.subject(), only_objects && culprit == 0 ? "object" : "value",
                 Quoted(reader.PathOf(*culprit)));
  }
  pruner.Prune();
  return shapes;
}

}  // namespace ballast
