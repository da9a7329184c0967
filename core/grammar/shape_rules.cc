#include "core/grammar/shape_rules.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <utility>

#include "core/base/error.h"
#include "core/grammar/regex_rules.h"

namespace ballast {
namespace {

// White space is what printers write: nothing, a space, or one line break and its indentation. The
// look-aheads say what can come next, which spares XGrammar from trying every word that starts with a space
// at each step. It takes a token that ends within a look-ahead as allowed if the rule has only one use. So a
// rule that may have just one looks ahead by one character.
constexpr std::string_view kGapRule = R"(Regex("( |\\n[ \\t]{0,40})?") (=after_gap))";
constexpr std::string_view kAfterGapRule = R"(["{}\[\]0-9\-] | "true" | "false" | "null")";
constexpr std::string_view kSpaceRule = R"("" | " " (=["{\[0-9tfn\-]))";

// Surrogates come only in pairs, since many parsers refuse a lone one.
constexpr std::string_view kEscapeRule =
    R"(["\\/bfnrt] | "u" [0-9a-cA-CefEF] [0-9a-fA-F] [0-9a-fA-F] [0-9a-fA-F] | "u" [dD] [0-7] [0-9a-fA-F] [0-9a-fA-F])"
    R"( | "u" [dD] [89abAB] [0-9a-fA-F] [0-9a-fA-F] "\\u" [dD] [c-fC-F] [0-9a-fA-F] [0-9a-fA-F])";

// How one string or name is set off from what is around it.
struct Quoting {
  static Quoting OfStrings(const Notation& notation) {
    return {notation.before_string, notation.after_string,
            notation.after_string.empty() ? notation.after_value : notation.after_string, notation.escapes};
  }
  static Quoting OfNames(const Notation& notation) {
    return {notation.before_name, notation.after_name, notation.after_name, notation.before_name == "\"",
            true};
  }

  std::string Around(std::string_view text) const {
    if (!escapes) return Format("{}{}{}", open, text, close);
    const std::string quoted = Json(text).dump();
    return Format("{}{}{}", open, quoted.substr(1, quoted.size() - 2), close);
  }

  TextSetting Setting() const {
    if (escapes) return {{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0xD800, 0xDFFF}}, true, close};
    return {CharacterSet::Of(end[0]), false, close};
  }

  std::string open;
  std::string close;
  std::string end;  // The text at which a reader takes it to end.
  bool escapes;
  bool is_name = false;
};

class ShapeWriter {
 public:
  ShapeWriter(Ebnf& grammar, const std::vector<ValueShape>& shapes, const Notation& outer,
              const Notation& inner)
      : grammar_(grammar), shapes_(shapes), outer_(outer), inner_(inner) {}

  std::string Write() {
    std::string root = RuleFor(0, outer_ == inner_ ? Place::kNested : Place::kOutermost);
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const auto [index, place] = waiting_.front();
      std::vector<std::string> ways;
      for (const ValueForm& form : shapes_[index]) {
        ways.push_back(std::visit([&, at = place](const auto& each) { return Expression(each, at); }, form));
        grammar_.Spend(2 * std::ssize(ways.back()));
      }
      grammar_.Define(names_[{index, place}], Ebnf::Either(ways));
    }
    return root;
  }

 private:
  enum class Place : uint8_t { kOutermost, kOuterMember, kNested };

  static Place MembersOf(Place place) {
    return place == Place::kOutermost ? Place::kOuterMember : Place::kNested;
  }
  const Notation& ObjectsAt(Place place) const { return place == Place::kOutermost ? outer_ : inner_; }
  Quoting StringsAt(Place place) const {
    return Quoting::OfStrings(place == Place::kNested ? inner_ : outer_);
  }

  std::string RuleFor(ShapeIndex index, Place place) {
    const auto [entry, is_new] = names_.try_emplace({index, place});
    if (is_new) {
      entry->second = grammar_.NewName();
      waiting_.emplace_back(index, place);
    }
    return entry->second;
  }

  std::string Gap(const Notation& notation) {
    if (!notation.spaced) return "";
    grammar_.Shared("after_gap", kAfterGapRule);
    return grammar_.Shared("gap", kGapRule);
  }

  // A member's value, and what surrounds it after the name.
  std::string MemberValue(ShapeIndex value, Place place) {
    const Notation& notation = ObjectsAt(place);
    return Format("{} {} {}", notation.spaced ? grammar_.Shared("space", kSpaceRule) : "",
                  RuleFor(value, MembersOf(place)), Spelt(notation.after_value));
  }

  static std::string Spelt(std::string_view text) { return text.empty() ? "" : Ebnf::Literal(text); }

  static std::string Times(std::string_view expression, CountRange count) {
    if (count.most == 0) return "";
    if (count == CountRange{}) return Format("({})*", expression);
    return Format("({}){{{},{}}}", expression, count.least,
                  count.bounded() ? std::to_string(count.most) : "");
  }

  static CountRange Less(CountRange count, int64_t by) {
    return {std::max<int64_t>(count.least - by, 0), count.bounded() ? count.most - by : count.most};
  }

  std::string Expression(const RuleForm& form, Place /*place*/) { return form.expression; }

  std::string Expression(const ConstantForm& form, Place place) { return Constant(*form.value, place); }

  std::string Constant(const Json& value, Place place) {
    if (value.is_string()) return Ebnf::Literal(StringsAt(place).Around(value.get_ref<const std::string&>()));
    if (!value.is_structured()) return Ebnf::Literal(value.dump());
    const Notation& notation = value.is_array() ? inner_ : ObjectsAt(place);
    std::string inside;
    for (auto part = value.begin(); part != value.end(); ++part) {
      inside += Format("{} {} ", inside.empty() ? "" : Spelt(notation.separator), Gap(notation));
      if (value.is_array()) {
        inside += Constant(*part, Place::kNested) + " ";
      } else {
        inside += Format("{} {} {} {} ", Ebnf::Literal(Quoting::OfNames(notation).Around(part.key())),
                         Gap(notation), Constant(*part, MembersOf(place)), Spelt(notation.after_value));
      }
    }
    if (!inside.empty()) inside += Gap(notation) + " ";
    grammar_.Spend(std::ssize(inside));
    return Format("{} {}{}", Ebnf::Literal(value.is_array() ? "[" : notation.open), inside,
                  Ebnf::Literal(value.is_array() ? "]" : notation.close));
  }

  std::string Expression(const StringForm& form, Place place) { return String(form, StringsAt(place)); }

  std::string String(const StringForm& form, const Quoting& quoting) {
    return Format("{} {}", Spelt(quoting.open), Text(form, quoting));
  }

  // What follows a string's opening.
  std::string Text(const StringForm& form, const Quoting& quoting) {
    TextSetting setting = quoting.Setting();
    if (form.regex) return AddRegex(grammar_, *form.regex, setting);
    const RegexNode any = RegexNode::Character(CharacterSet::All());
    if (quoting.escapes) {
      if (form.least > 0) return AddRegex(grammar_, RegexNode::Repeat(any, {.least = form.least}), setting);
      const std::array steps = {CharacterExpression(setting.barred.Complement()),
                                R"("\\" )" + grammar_.Shared("escape", kEscapeRule)};
      // Names and values share the costly part.
      return Format("{} {}", grammar_.Loop(steps, R"("\"")"), Spelt(quoting.close.substr(1)));
    }
    if (quoting.is_name) return "[A-Za-z_] [A-Za-z0-9_]* " + Spelt(quoting.close);
    setting.closing.clear();
    const std::string start = AddRegex(grammar_, RegexNode::Repeat(any, {form.least, form.least}), setting);
    const std::string rest = grammar_.Rule(Format("TagDispatch(loop_after_dispatch=false, excludes=({},))",
                                                  Ebnf::Literal(Trimmed(quoting.end))));
    return Format("{} {} {}", start, rest, Spelt(quoting.close));
  }

  std::string Expression(const ListForm& form, Place /*place*/) {
    const std::string gap = Gap(inner_);
    const std::string close = gap + R"( "]")";
    if (form.count.most == 0) return R"("[" "]")";
    // From the last item with a shape of its own, back to the first.
    const int64_t own = std::min(std::ssize(form.items), form.count.most);
    const auto item = [&](int64_t index) { return RuleFor(form.items[index], Place::kNested); };
    std::string rest =
        Format("{} {} {}", item(own - 1),
               Times(Format(R"("," {} {})", gap, item(own - 1)), Less(form.count, own)), close);
    for (int64_t i = own - 1; i > 0; --i) {
      const std::string more = Format(R"("," {} {})", gap, rest);
      rest = item(i - 1) + " " + grammar_.Rule(i < form.count.least ? more : Format("{} | {}", more, close));
    }
    return Format(R"("[" {} {}{})", gap, rest, form.count.least == 0 ? R"( | "[" "]")" : "");
  }

  std::string Expression(const RecordForm& form, Place place) {
    const Notation& notation = ObjectsAt(place);
    const std::string gap = Gap(notation);
    const std::string close = Format("{} {}", gap, Ebnf::Literal(notation.close));
    // From the last member back: `next` begins with one of those that are left, and `rest` follows a member.
    std::string next;
    std::string rest = close;
    bool may_close = true;
    for (size_t i = form.members.size(); i-- > 0;) {
      const RecordForm::Member& member = form.members[i];
      std::string body = Format("{} {} {}", Ebnf::Literal(Quoting::OfNames(notation).Around(member.name)),
                                MemberValue(member.value, place), rest);
      if (!member.required && !next.empty()) body += " | " + next;
      next = grammar_.Rule(body);
      may_close = may_close && !member.required;
      rest = Format("{} {} {}", Spelt(notation.separator), gap, next);
      if (may_close) rest = grammar_.Rule(Format("{} | {}", rest, close));
    }
    return Enclosed(next, form.may_be_empty, notation);
  }

  std::string Expression(const DictionaryForm& form, Place place) {
    const Notation& notation = ObjectsAt(place);
    if (form.count.most == 0) return Enclosed("", true, notation);
    const Quoting quoting = Quoting::OfNames(notation);
    std::vector<std::string> keys;
    for (const ValueForm& key : shapes_[form.key]) {
      const auto* constant = std::get_if<ConstantForm>(&key);
      keys.push_back(constant != nullptr
                         ? Ebnf::Literal(quoting.Around(constant->value->get_ref<const std::string&>()))
                         : String(std::get<StringForm>(key), quoting));
    }
    const std::string member =
        Format("{} {}", grammar_.Rule(Ebnf::Either(keys)), MemberValue(form.value, place));
    const std::string gap = Gap(notation);
    const std::string more =
        Times(Format("{} {} {}", Spelt(notation.separator), gap, member), Less(form.count, 1));
    return Enclosed(Format("{} {} {} {}", member, more, gap, Ebnf::Literal(notation.close)),
                    form.count.least == 0, notation);
  }

  // An object's opening before `members`, which end with its close, if there are any.
  std::string Enclosed(const std::string& members, bool may_be_empty, const Notation& notation) {
    std::vector<std::string> ways;
    if (!members.empty()) ways.push_back(Format("{} {} {}", Spelt(notation.open), Gap(notation), members));
    if (may_be_empty) ways.push_back(Ebnf::Literal(notation.open + notation.close));
    return Ebnf::Either(ways);
  }

  Ebnf& grammar_;
  const std::vector<ValueShape>& shapes_;
  const Notation& outer_;
  const Notation& inner_;
  std::map<std::pair<ShapeIndex, Place>, std::string> names_;
  std::deque<std::pair<ShapeIndex, Place>> waiting_;
};

}  // namespace

std::string AddShapes(Ebnf& grammar, const std::vector<ValueShape>& shapes, const Notation& outer,
                      const Notation& inner) {
  return ShapeWriter(grammar, shapes, outer, inner).Write();
}

}  // namespace ballast
