#include "coordinator/api/history.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "coordinator/chat/reply/reply_rules.h"

namespace motley {
namespace {

using Messages = Json::array_t;

constexpr absl::string_view kResultOpener = "<tool_response>";
constexpr absl::string_view kResultCloser = "</tool_response>";

const std::string& RoleOf(const Json& message) {
  return message["role"].get_ref<const std::string&>();
}

std::string& ContentOf(Json& message) {
  return message["content"].get_ref<std::string&>();
}

bool HasCalls(const Json& message) { return message.contains("tool_calls"); }

void AddParagraph(absl::string_view paragraph, std::string& text) {
  absl::StrAppend(&text, text.empty() || paragraph.empty() ? "" : "\n\n",
                  paragraph);
}

// Adds `message` to the end of `earlier`, which has no calls.
void Merge(Json message, Json& earlier) {
  AddParagraph(ContentOf(message), ContentOf(earlier));
  if (HasCalls(message)) {
    earlier["tool_calls"] = std::move(message["tool_calls"]);
  }
  if (message.contains("reasoning_content")) {
    Json& thought = earlier["reasoning_content"];
    if (thought.is_null()) thought = "";
    AddParagraph(message["reasoning_content"].get_ref<const std::string&>(),
                 thought.get_ref<std::string&>());
  }
}

// Where the results of the calls in message `at` end.
size_t EndOfResults(const Messages& messages, size_t at) {
  size_t end = at + 1;
  while (end < messages.size() && RoleOf(messages[end]) == "tool") ++end;
  return end;
}

// A model sees no ids. It pairs calls and results by their order, while agents
// send the results as they finish.
void SortResults(Messages& messages) {
  const auto id_in = [](const Json& object, const char* key) {
    const Json* id = FindField(object, key);
    return id == nullptr ? "" : DumpJson(*id);
  };
  for (size_t at = 0; at < messages.size(); ++at) {
    if (RoleOf(messages[at]) != "assistant" || !HasCalls(messages[at])) {
      continue;
    }
    absl::flat_hash_map<std::string, size_t> places;
    const Json& calls = messages[at]["tool_calls"];
    for (const Json& call : calls) {
      places.emplace(id_in(call, "id"), places.size());
    }
    const auto place_of = [&](const Json& result) {
      const auto found = places.find(id_in(result, "tool_call_id"));
      return found == places.end() ? calls.size() : found->second;
    };
    const auto first = messages.begin() + at + 1;
    const auto last = messages.begin() + EndOfResults(messages, at);
    if (places.size() == calls.size() &&
        std::all_of(first, last, [&](const Json& result) {
          return place_of(result) < calls.size();
        })) {
      std::stable_sort(first, last, [&](const Json& a, const Json& b) {
        return place_of(a) < place_of(b);
      });
    }
  }
}

// Unless it is given a thought, a template drops all before a closing tag, even
// one that the answer only mentions.
void SetThoughtApart(Json& message) {
  const absl::string_view content = ContentOf(message);
  const size_t closer = content.find(kThoughtCloser);
  if (closer == content.npos) return;
  absl::string_view thought =
      absl::StripLeadingAsciiWhitespace(content.substr(0, closer));
  absl::string_view answer = content.substr(closer + kThoughtCloser.size());
  const bool is_thought =
      absl::ConsumePrefix(&thought, kThoughtOpener) ||
      (absl::StrContains(content.substr(0, closer + kThoughtCloser.size() + 1),
                         "\n</think>\n") &&
       !absl::StrContains(thought, kThoughtOpener));
  std::string reasoning = message.value("reasoning_content", "");
  if (is_thought && reasoning.empty()) {
    reasoning = std::string(absl::StripAsciiWhitespace(thought));
    while (absl::StartsWith(answer, "\n")) answer.remove_prefix(1);
    ContentOf(message) = std::string(answer);
  }
  message["reasoning_content"] = std::move(reasoning);
}

void SpellCalls(Json& message) {
  std::string& text = ContentOf(message);
  for (const Json& call : message["tool_calls"]) {
    const Json& function = call["function"];
    absl::StrAppend(&text, text.empty() ? "" : "\n", kCallOpener,
                    "\n{\"name\": ", DumpJson(function["name"]),
                    ", \"arguments\": ", DumpJson(function["arguments"]), "}\n",
                    kCallCloser);
  }
  message.erase("tool_calls");
}

// The results of one turn become one message of the user's.
Messages SpellResults(Messages messages) {
  Messages out;
  bool after_result = false;
  for (Json& message : messages) {
    const bool is_result = RoleOf(message) == "tool";
    if (is_result) {
      if (!after_result) out.push_back(MessageJson("user", ""));
      absl::StrAppend(&ContentOf(out.back()), after_result ? "\n" : "",
                      kResultOpener, "\n", ContentOf(message), "\n",
                      kResultCloser);
    } else {
      out.push_back(std::move(message));
    }
    after_result = is_result;
  }
  return out;
}

void ExplainTools(const Json& tools, Messages& messages) {
  std::string text = "You can call these functions:\n<tools>\n";
  for (const Json& tool : tools) absl::StrAppend(&text, DumpJson(tool), "\n");
  text +=
      "</tools>\n\nTo call one, write a block like this, and then wait for the "
      "result:\n<tool_call>\n"
      R"({"name": "FUNCTION", "arguments": {"PARAMETER": VALUE}})"
      "\n</tool_call>";
  if (RoleOf(messages.front()) != "system") {
    messages.insert(messages.begin(), MessageJson("system", ""));
  }
  AddParagraph(text, ContentOf(messages.front()));
}

// Gives each call a message of its own, followed by its result, and the text
// before them another, as far as the template needs that.
Messages PartCalls(const TemplateHabits& habits, Messages messages) {
  Messages out;
  for (size_t at = 0; at < messages.size();) {
    const size_t results_end =
        HasCalls(messages[at]) ? EndOfResults(messages, at) : at + 1;
    Json message = std::move(messages[at++]);
    if (HasCalls(message) && !habits.text_with_calls &&
        !ContentOf(message).empty()) {
      out.push_back(
          MessageJson("assistant", std::exchange(ContentOf(message), "")));
    }
    if (!HasCalls(message) || habits.several_calls) {
      out.push_back(std::move(message));
      continue;
    }
    Json calls = std::move(message["tool_calls"]);
    for (Json& call : calls) {
      message["tool_calls"] = Json::array();
      message["tool_calls"].push_back(std::move(call));
      out.push_back(std::exchange(message, MessageJson("assistant", "")));
      if (at < results_end) out.push_back(std::move(messages[at++]));
    }
  }
  return out;
}

// A message in a role that the template lacks becomes the user's. It stays in
// its place, so that the prompt before it stays in the cache.
Messages FitRoles(const TemplateHabits& habits, Messages messages) {
  Messages out;
  for (Json& message : messages) {
    const std::string role = RoleOf(message);
    if (role == "system") {
      if (!habits.late_system && out.size() == 1 && RoleOf(out[0]) == role) {
        Merge(std::move(message), out[0]);
        continue;
      }
      if (!(out.empty() ? habits.system : habits.late_system)) {
        message["role"] = "user";
      }
    } else if (role != "user" && role != "assistant" && role != "tool" &&
               !habits.other_roles) {
      message =
          MessageJson("user", absl::StrCat(role, ": ", ContentOf(message)));
    }
    out.push_back(std::move(message));
  }
  return out;
}

bool IsQuestion(const Json& message) {
  const absl::string_view text = absl::StripAsciiWhitespace(
      message["content"].get_ref<const std::string&>());
  return RoleOf(message) == "user" && !(absl::StartsWith(text, kResultOpener) &&
                                        absl::EndsWith(text, kResultCloser));
}

// An agent that shortens its history may cut off the user's question. Some
// templates then show a result, but outside any turn.
void LetUserBegin(const TemplateHabits& habits, Messages& messages) {
  const auto first = std::ranges::find_if(
      messages, [](const Json& each) { return RoleOf(each) != "system"; });
  const std::string role = first == messages.end() ? "" : RoleOf(*first);
  if (role == "tool" || (role == "assistant" && !habits.assistant_first) ||
      (!habits.no_user && std::ranges::none_of(messages, IsQuestion))) {
    messages.insert(first, MessageJson("user", ""));
  }
}

Messages MergeRepeats(Messages messages) {
  Messages out;
  for (Json& message : messages) {
    if (!out.empty() && RoleOf(out.back()) == RoleOf(message) &&
        RoleOf(message) != "tool" && !HasCalls(out.back())) {
      Merge(std::move(message), out.back());
    } else {
      out.push_back(std::move(message));
    }
  }
  return out;
}

}  // namespace

void ReshapeHistory(const TemplateHabits& habits, Json& variables) {
  Messages messages = std::move(variables["messages"].get_ref<Messages&>());
  SortResults(messages);
  for (Json& message : messages) {
    const bool is_answer = RoleOf(message) == "assistant";
    if (is_answer && habits.thoughts) SetThoughtApart(message);
    if (HasCalls(message) && !(is_answer && habits.tools)) SpellCalls(message);
  }
  if (habits.tools) {
    messages = PartCalls(habits, std::move(messages));
  } else {
    if (!habits.results) messages = SpellResults(std::move(messages));
    const Json* tools = FindField(variables, "tools");
    if (tools != nullptr && !tools->empty()) ExplainTools(*tools, messages);
    variables.erase("tools");
  }
  messages = FitRoles(habits, std::move(messages));
  LetUserBegin(habits, messages);
  if (!habits.repeats) messages = MergeRepeats(std::move(messages));
  variables["messages"] = std::move(messages);
}

Json MessageJson(absl::string_view role, absl::string_view content) {
  return {{"role", std::string(role)}, {"content", std::string(content)}};
}

}  // namespace motley
