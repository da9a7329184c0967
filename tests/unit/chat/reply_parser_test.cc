#include "core/chat/reply_parser.h"

#include <gtest/gtest.h>

#include "core/chat/chat_format.h"
#include "core/memory/memory_manager.h"
#include "core/os/process.h"
#include "tests/support/reply_reading.h"

namespace ballast {
namespace {

using ReplyCases = std::vector<std::pair<std::string_view, std::string_view>>;

constexpr std::string_view kToolF = R"({"type": "function", "function": {"name": "f", "parameters": {
    "$defs": {"word": {"type": "string"}, "loop": {"$ref": "#/$defs/loop"}},
    "properties": {"s": {"type": "string"}, "t": {"$ref": "#/$defs/word"}, "u": {"enum": ["1", "true"]},
                   "n": {"type": "number"}, "b": {"type": "boolean"}, "loop": {"$ref": "#/$defs/loop"},
                   "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}})";

class Replies : public testing::Test {
 protected:
  void Speak(std::string_view dialect) {
    const auto read = [](std::string_view name) {
      return ReadSystemFile(Format("{}/chat/dialects/{}.jinja", BALLAST_UNIT_TESTS, name)).value_or("");
    };
    format_.source = read(dialect) + read("frame");
    format_.ChooseDialects();
    prompt_ = format_.Render(chat_, &heap_);
    rules_ = ReplyRules::For(chat_, format_.dialect, prompt_, heap_);
  }

  // Whole, cut once at each place, and cut everywhere.
  void Expect(std::string_view reply, std::string_view expected) {
    SCOPED_TRACE(reply);
    ASSERT_EQ(ReadReply(rules_, reply), expected);
    ASSERT_EQ(ReadReply(rules_, reply, EveryCut(reply)), expected);
    for (const size_t at : EveryCut(reply)) ASSERT_EQ(ReadReply(rules_, reply, {at}), expected) << at;
  }

  void Expect(const ReplyCases& cases) {
    for (const auto& [reply, expected] : cases) Expect(reply, expected);
  }

  // What the template writes for the message.
  std::string Written(const ChatMessage& message) {
    Chat chat = chat_;
    chat.messages.push_back(message);
    chat.add_generation_prompt = false;
    const std::string text(format_.Render(chat, &heap_));
    return text.substr(prompt_.size(), text.size() - prompt_.size() - std::string_view("</s>").size());
  }

  // What has been sent of a call's arguments while the reply goes on.
  std::string Streamed(std::string_view start) {
    ReplyParser parser(rules_, &heap_);
    ReplyParts parts;
    parser.Add(start, parts);
    return parts.call_deltas.empty() ? "no call" : parts.call_deltas[0].arguments;
  }

  MemoryManager memory_{64 * kMiB};
  MeteredResource heap_{memory_.Reserve(Purpose::kRequests, Lifetime::kRequest, 0)};
  Chat chat_{.messages = {{"user", "Hello"}}, .tools = {std::string(kToolF), R"({"name": "g.h-2"})"}};
  ChatFormat format_;
  std::string prompt_;
  ReplyRules rules_;
};

class RoundTrip : public Replies, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { Speak(GetParam()); }
};

TEST_P(RoundTrip, GivesBackAwkwardArguments) {
  for (const std::string arguments : {
           R"({})",
           R"({"s": ""})",
           R"({"s": "12", "t": "true", "u": "1", "n": 12, "b": true, "maybe": null})",
           R"({"s": "{\"a\": [1]}", "maybe": "12", "n": -1.5e-07, "b": false})",
           R"({"s": "it's \"quoted\", ') and \"}} \\ \\n \\\""})",
           R"({"s": "\n  two\n\tlines\u0001 \n\n", "t": "Å 船 🚢"})",
           R"({"s": "</tool_call> <tool_call> \n</parameter>\n </function> </think> [TOOL_CALLS]f[ARGS]{"})",
           R"({"s": "<tool_call|> <|tool_call_end|> <|/tool_call|> <|end|><|start|> <channel|> <|"})",
           R"({"deep": {"a": [1, [], {}, {"b c": ["]", null, true]}], "name": "g.h-2"}, "list": ["x", 2.5]})",
       }) {
    Expect(Written({.role = "assistant", .tool_calls = {{"", "f", arguments}}}), "||f " + arguments);
  }
}

TEST_P(RoundTrip, GivesBackSeveralCalls) {
  Expect(Written({.role = "assistant",
                  .tool_calls = {{"", "f", R"({"n": 1})"}, {"", "g.h-2", "{}"}, {"", "f", R"({"s": "x"})"}}}),
         R"(||f {"n": 1}|g.h-2 {}|f {"s": "x"})");
}

TEST_P(RoundTrip, EndsAtTheFirstCallIfOnlyOneIsAllowed) {
  rules_.single_call = true;
  Expect(Written({.role = "assistant", .tool_calls = {{"", "f", R"({"n": 1})"}, {"", "g.h-2", "{}"}}}),
         R"(||f {"n": 1})");
}

TEST_P(RoundTrip, PartsReasoningContentAndCalls) {
  const std::string reasoning = rules_.dialect.reasons ? "So <tool_call> {\n\nthen" : "";
  const ToolCall call{"", "f", R"({"s": "STOP"})"};
  rules_.stops = {"then", "STOP"};
  Expect(Written({.role = "assistant", .content = "A <b> [c]\n\n{d}", .reasoning = reasoning}),
         reasoning + "|A <b> [c]\n\n{d}");
  Expect(Written({.role = "assistant", .content = "This, then that", .reasoning = reasoning}),
         reasoning + "|This, ");
  Expect(Written({.role = "assistant", .reasoning = reasoning, .tool_calls = {call}}),
         reasoning + "||f " + call.arguments);
  if (rules_.dialect.calls->mark.empty()) return;
  Expect(Written({.role = "assistant", .content = "Wait, S", .tool_calls = {call}}),
         "|Wait, S|f " + call.arguments);
}

TEST_P(RoundTrip, StreamsAStringAndKeepsItIfTheReplyBreaksOff) {
  const std::string reply = Written({.role = "assistant", .tool_calls = {{"", "f", R"({"s": "one two"})"}}});
  const std::string start = reply.substr(0, reply.find(" two"));
  EXPECT_EQ(Streamed(start), R"({"s": "one)");
  Expect(start, R"(||f {"s": "one)");
}

TEST_P(RoundTrip, GivesTheSameHoweverItIsCutWhereverItBreaksOff) {
  const ToolCall call{"", "f", R"({"s": "a\\'", "n": 10, "x": [true, {"k": "v"}]})"};
  const std::string reply = Written({.role = "assistant", .reasoning = "Hm", .tool_calls = {call, call}});
  for (const size_t size : EveryCut(reply)) {
    const std::string start = reply.substr(0, size);
    const std::string whole = ReadReply(rules_, start);
    ASSERT_EQ(ReadReply(rules_, start, EveryCut(start)), whole);
    ASSERT_EQ(whole.find("but streamed"), std::string::npos) << whole;
  }
}

TEST_P(RoundTrip, LeavesACallOfAnotherToolInTheContent) {
  const std::string reply = Written({.role = "assistant", .tool_calls = {{"", "fg", R"({"s": "x"})"}}});
  Expect(reply, "|" + reply.substr(rules_.dialect.has_channels ? 1 : 0));
}

INSTANTIATE_TEST_SUITE_P(Dialects, RoundTrip,
                         testing::Values("gemma", "granite", "harmony", "lfm", "llama", "mistral",
                                         "mistral_ids", "mistral_list", "phi", "tagged", "xml"),
                         [](const auto& each) { return std::string(each.param); });

TEST_F(Replies, KeepsWhatIsNoMarkAndDropsTheSpacesAroundMarks) {
  Speak("llama");
  Expect({
      {" plain < text [TOOL \n", "| plain < text [TOOL \n"},
      {"\n<think>\na </b> \n</think>\n\nthen <think>", "a </b>|then <think>"},
      {"<think>cut </thi", "cut </thi|"},
      {"a\n<tool_call>{\"name\": \"f\", \"arguments\": {\"x\":1}}</tool_call>\n", "|a|f {\"x\":1}"},
      {R"(a<tool_call>{"name": "f", "arguments": {}}</tool_call> b)", "|a\nb|f {}"},
      {R"(<tool_call>{"name": "f", "arguments": "{}"})", "||f {}"},
      {"a <tool_call>[]</tool_call> b", "|a <tool_call>[]</tool_call> b"},
      {"[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g.h-2[ARGS]{}", "||f {}|g.h-2 {}"},
      {"x [TOOL_CALLS][{}]", "|x [TOOL_CALLS][{}]"},
      {R"(<|python_tag|>{"type": "function", "name": "f", "parameters": {}})", "||f {}"},
      {R"( {"name": "f"})", R"(| {"name": "f"})"},
      {R"({"name": "f", "age": 3})", R"(|{"name": "f", "age": 3})"},
  });
}

TEST_F(Replies, PassesJsonArgumentsOnByteForByte) {
  Speak("tagged");
  const std::string arguments = "{ \"z\":12345678901234567890123.0,\n\"a\" : \"\\u00e9\\/\", \"z\":1E+400}";
  Expect(R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}</tool_call>", "||f " + arguments);
  Expect(R"(<tool_call>{"arguments": )" + arguments + R"(, "name": "\u0066"})", "||f " + arguments);
}

TEST_F(Replies, LosesNothingOfAFaultyCall) {
  Speak("tagged");
  Expect({
      {R"(<tool_call>{"name": "f"}</tool_call>)", "||f {}"},
      {R"(<tool_call>{"name": "f", "args": {"a": 1}})", R"(|<tool_call>{"name": "f", "args": {"a": 1}})"},
      {R"(<tool_call>{"name": "f", "arguments": [1]})", R"(|<tool_call>{"name": "f", "arguments": [1]})"},
      {R"(<tool_call>{"name": "f", "argu)", R"(|<tool_call>{"name": "f", "argu)"},
      {R"(<tool_call>{"name": "f", "arguments": {"a": 1}</tool_call>)", R"(||f {"a": 1})"},
      {R"(<tool_call>{"name": "f", "arguments": {"a": [1</tool_call>Oh.)", R"(|Oh.|f {"a": [1)"},
      {R"(<tool_call>[{"name": "f", "arguments": {}}, {"name": "no"}])", R"(|{"name": "no"}]|f {})"},
  });
  Speak("lfm");
  Expect("<|tool_call_start|>[f(n=1, 'two')]", R"(|)]|f {"n": 1, "two")");
  Speak("xml");
  Expect("<tool_call><function=f>oops</function>", "|oops</function>|f {");
}

TEST_F(Replies, TypesXmlValuesByTheSchema) {
  Speak("xml");
  for (const auto& [parameter, json] : ReplyCases{
           {"n>\n12345678901234567890.10\n", R"("n": 12345678901234567890.10)"},
           {"n>\nmany\n", R"("n": "many")"},
           {"b> True ", R"("b": true)"},
           {"s>None", R"("s": "None")"},
           {"maybe>\n[1, 2, 3, 4, 5, 6, 7, 8]\n", R"("maybe": "[1, 2, 3, 4, 5, 6, 7, 8]")"},
           {"loop>\n[1,2]\n", R"("loop": [1,2])"},
           {"other>\n007\n", R"("other": "007")"},
           {"other>\n1, \"b\": 2\n", R"("other": "1, \"b\": 2")"},
           {"other>\n\"a\"\n", R"("other": "\"a\"")"},
       }) {
    Expect(Format("<tool_call><function=f><parameter={}</parameter></function></tool_call>", parameter),
           Format("||f {{{}}}", json));
  }
  EXPECT_EQ(Streamed("<tool_call><function=f><parameter=maybe>\nthe start of a long text"),
            R"({"maybe": "the start of a long text)");
}

TEST_F(Replies, ReadsPythonsValuesAndJsons) {
  Speak("lfm");
  for (const auto& [python, json] : ReplyCases{
           {"12345678901234567890.10", "12345678901234567890.10"},
           {"(1, None, false,)", "[1, null, false]"},
           {R"('\x41\101\0\u00e9\U0001F6A2\ud83d\udea2\d\/')", R"("AA\u0000é🚢\ud83d\udea2\\d/")"},
           {"'it's 'bare' here'", R"("it's 'bare' here")"},
           {"\"\"\"a\", \nb\"\"\"", R"("a\", \nb")"},
           {"{1: celsius}", R"({"1": "celsius"})"},
       }) {
    Expect(Format("<|tool_call_start|>[f( x = {} )]<|tool_call_end|>", python),
           Format(R"(||f {{"x": {}}})", json));
  }
}

TEST_F(Replies, ReadsHarmonysOtherHeaders) {
  Speak("harmony");
  Expect({
      {"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}", "||f {}"},
      {"<|channel|>analysis to=python code<|message|>1 + 1", "|to=python code<|message|>1 + 1"},
      {"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>fin", "a|"},
      {"<|channel|>commentary<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b", "|a\nb"},
      {" goes on", "| goes on"},
  });
  rules_.stops = {"STOP"};
  Expect("<|channel|>final<|message|>a STOP<|end|>", "|a ");
}

TEST_F(Replies, LeavesAConstrainedAnswerAsItIs) {
  Speak("llama");
  rules_.constrained = true;
  for (const std::string answer : {R"({"name": "fg", "parameters": {}})", R"({"name": "f", "arguments": {}})",
                                   "<think>a</think>b ", R"(a <tool_call>{"name": "f", "arguments": {}})"})
    Expect(answer, "|" + answer);
  Expect(R"(<|python_tag|>{"name": "f", "parameters": {}})", "||f {}");
  Expect(R"({"name": "f", "parameters": {}})", "||f {}");
  rules_.tools.clear();
  Expect(R"({"name": "f", "parameters": {}})", R"(|{"name": "f", "parameters": {}})");
  Speak("granite");
  rules_.constrained = true;
  Expect("<think>a</think> <response>\"</response> \"</response>\n", "a|\"</response> \"");
}

TEST_F(Replies, GoesOnFromAnOpenMessage) {
  chat_.continue_final_message = true;
  chat_.messages.push_back({"assistant", "<think>Let"});
  Speak("tagged");
  Expect(" me see</think>\nYes", " me see|Yes");
  chat_.messages.back().content = "<think></think>It";
  Speak("tagged");
  Expect(" is", "| is");
}

// Were the work quadratic, these would take minutes.
TEST_F(Replies, ReadsLongRepliesByteByByte) {
  for (const auto& [dialect, start, unit] : std::vector<std::array<std::string_view, 3>>{
           {"tagged", "a", " "},
           {"tagged", "", R"(<tool_call>{"a": ")"},
           {"xml", "<tool_call><function=f><parameter=x></parameter>", " "},
           {"lfm", "<|tool_call_start|>[f(x=", "["},
       }) {
    Speak(dialect);
    std::string reply(start);
    while (reply.size() < 256 * kKiB) reply += unit;
    EXPECT_GE(ReadReply(rules_, reply, EveryCut(reply), &heap_).size(), reply.size() - start.size());
  }
}

TEST(Dialect, KnowsNoCallsOfAnotherForm) {
  for (const std::string_view form : {R"(<tool_call>{{ c.name }}<arg_key>)",
                                      R"(<CALLS>[{"name": "{{ c.name }}"}])", "Action: {{ c.name }}"})
    EXPECT_EQ(Dialect::Of(Format("{{% for c in m.tool_calls %}}{}", form)).calls, nullptr) << form;
}

}  // namespace
}  // namespace ballast
