#include "core/grammar/string_formats.h"

#include "core/base/format.h"

namespace ballast {
namespace {

// Counts are bounded, so that a model cannot go on for ever, and so that a `maxLength` can be met.
constexpr std::string_view kDate =
    R"(((0[1-9]|[1-9]\d)\d\d-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kDuration =
    R"(P((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D)({0})?|{0}|\d{1,4}W))";
constexpr std::string_view kDurationTime =
    R"(T(\d{1,5}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,9}S))";
constexpr std::string_view kIpv4 =
    R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr std::string_view kIpv6 =
    "({0}:){7}{0}|::({0}(:{0}){0,5})?|{0}(:{0}){0,2}::({0}(:{0}){0,3})?|{0}(:{0}){3,5}::({0})?";
constexpr std::string_view kHostLabel = R"(([a-z0-9]{1,20}(-[a-z0-9]{1,20})?\.))";
constexpr std::string_view kMailbox = "[A-Za-z0-9]{1,20}([._+-][A-Za-z0-9]{1,20}){0,2}";
constexpr std::string_view kUriPath = "(/{0}{0,400}(%[0-9A-F]{2}{0}{0,60}){0,12})?(#{0}{0,100})?";
constexpr std::string_view kUriCharacter = R"([\w.~!$&'()*+,;=:@/?-])";

// `form` with `part` in place of each {0}.
std::string Filled(std::string_view form, std::string_view part) {
  constexpr std::string_view kPlace = "{0}";
  std::string text(form);
  for (size_t at = text.find(kPlace); at != std::string::npos; at = text.find(kPlace, at + part.size()))
    text.replace(at, kPlace.size(), part);
  return text;
}

std::string HostRegex(int least_dots) { return Format("{}{{{},4}}[a-z]{{2,12}}", kHostLabel, least_dots); }

std::string UuidRegex(std::string_view version, std::string_view variant) {
  return Filled(Format("{{0}}{{8}}-{{0}}{{4}}-{}{{0}}{{3}}-{}{{0}}{{3}}-{{0}}{{12}}", version, variant),
                "[0-9a-fA-F]");
}

}  // namespace

std::optional<std::string> FormatRegex(std::string_view format) {
  if (format == "date") return std::string(kDate);
  if (format == "time") return std::string(kTime);
  if (format == "date-time") return Format("{}T{}", kDate, kTime);
  if (format == "duration") return Filled(kDuration, kDurationTime);
  if (format == "ipv4") return std::string(kIpv4);
  if (format == "ipv6") return Filled(kIpv6, "[0-9a-fA-F]{1,4}");
  if (format == "hostname" || format == "idn-hostname") return HostRegex(0);
  if (format == "email" || format == "idn-email") return Format("{}@{}", kMailbox, HostRegex(1));
  if (format == "uuid") return UuidRegex("{0}", "{0}");
  // pydantic names a version in this way.
  if (format.size() == 5 && format.starts_with("uuid") && format[4] >= '1' && format[4] <= '8')
    return UuidRegex(format.substr(4), "[89abAB]");
  if (format == "json-pointer") return "(/([^/~]|~[01])*)*";
  const std::string path = Filled(kUriPath, kUriCharacter);
  const std::string origin = Format(R"([a-z]{{2,12}}://({}|{})(:[1-9]\d{{0,3}})?)", HostRegex(0), kIpv4);
  if (format == "uri" || format == "iri") return origin + path;
  if (format == "uri-reference" || format == "iri-reference")
    return Format(R"(({}|/?\w{{1,40}}){})", origin, path);
  return std::nullopt;
}

bool IsUnenforcedFormat(std::string_view format) {
  return format == "regex" || format == "uri-template" || format == "relative-json-pointer";
}

std::string WithoutLookAhead(std::string_view pattern) {
  // zod's address, and pydantic's decimal.
  if (pattern ==
      R"(^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$)")
    return Format("^{}$", *FormatRegex("email"));
  if (pattern == R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)") return R"(^-?\d{1,20}(\.\d{1,20})?$)";
  return std::string(pattern);
}

}  // namespace ballast
