#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/connect.h"
#include "cli/console.h"
#include "cli/input_files.h"
#include "cli/line_editor.h"
#include "coordinator/api/text_filters.h"
#include "model/hub/store.h"
#include "model/images/decode.h"

namespace motley {
namespace {

using ImageFiles = std::vector<std::string>;  // Their bytes.

absl::Status Attach(const std::string& path, ImageFiles& images) {
  ASSIGN_OR_RETURN(std::string file, ReadInputFile(path, kMaxImageBytes));
  RETURN_IF_ERROR(WithContext(MeasureImage(file).status(), path));
  images.push_back(std::move(file));
  return absl::OkStatus();
}

// Undoes the quoting that a terminal gives a file that is dropped on it.
std::string PathAsTyped(absl::string_view typed) {
  typed = absl::StripAsciiWhitespace(typed);
  if (typed.size() > 1 && typed.front() == typed.back() &&
      absl::StrContains("'\"", typed.front())) {
    return std::string(typed.substr(1, typed.size() - 2));
  }
  const char* home = std::getenv("HOME");
  const bool at_home = home != nullptr && absl::ConsumePrefix(&typed, "~/");
  return absl::StrCat(at_home ? absl::StrCat(home, "/") : "",
                      absl::StrReplaceAll(typed, {{"\\ ", " "}}));
}

// The images come first, as in the model's training.
absl::Status AddMessage(const char* role, const std::string& text,
                        v1::ChatRequest& chat, const ImageFiles& images = {}) {
  if (ToValidUtf8(text) != text) {
    return absl::InvalidArgumentError(
        "The text is not UTF-8. Convert it first, for example with iconv.");
  }
  v1::Message& message = *chat.add_messages();
  message.set_role(role);
  if (images.empty()) {
    message.set_content(text);
    return absl::OkStatus();
  }
  for (const std::string& image : images) message.add_parts()->set_image(image);
  message.add_parts()->set_text(text);
  return absl::OkStatus();
}

absl::StatusOr<v1::ChatRequest> NewChat(const RunCommand& command) {
  v1::ChatRequest chat;
  chat.set_separate_reasoning(true);
  if (command.system) {
    RETURN_IF_ERROR(AddMessage("system", *command.system, chat));
  }
  const RequestFlags& flags = command.request;
  if (flags.thinking) {
    chat.set_template_variables_json(absl::StrFormat(
        R"({"enable_thinking": %s})", *flags.thinking ? "true" : "false"));
  }
  v1::GenerationOptions& options = *chat.mutable_options();
  if (flags.max_tokens) options.set_max_tokens(*flags.max_tokens);
  v1::Sampling& sampling = *options.mutable_sampling();
  if (flags.temperature) sampling.set_temperature(*flags.temperature);
  if (flags.top_k) sampling.set_top_k(*flags.top_k);
  if (flags.top_p) sampling.set_top_p(*flags.top_p);
  if (flags.min_p) sampling.set_min_p(*flags.min_p);
  if (flags.penalty_window) sampling.set_penalty_window(*flags.penalty_window);
  if (flags.repeat_penalty) sampling.set_repeat_penalty(*flags.repeat_penalty);
  if (flags.frequency_penalty) {
    sampling.set_frequency_penalty(*flags.frequency_penalty);
  }
  if (flags.presence_penalty) {
    sampling.set_presence_penalty(*flags.presence_penalty);
  }
  if (flags.seed) sampling.set_seed(*flags.seed);
  return chat;
}

// A model must not be able to send commands to the terminal.
std::string WithoutControls(absl::string_view text) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    if (byte == '\xC2' && i + 1 < text.size() &&
        static_cast<unsigned char>(text[i + 1]) < 0xA0) {
      ++i;  // U+0080 to U+009F.
    } else if (byte == '\n' || byte == '\t' || !absl::ascii_iscntrl(byte)) {
      safe += byte;
    }
  }
  return safe;
}

std::string Summary(const v1::Finish& finish) {
  const v1::Usage& usage = finish.usage();
  const auto rate = [](int tokens, double seconds) {
    return tokens > 0 && seconds > 0
               ? absl::StrFormat(", %.1f tokens/s", tokens / seconds)
               : "";
  };
  // The first token comes out of the prompt's last step.
  return absl::StrFormat(
      "[answer: %d tokens%s; prompt: %d tokens%s%s]", usage.generated_tokens(),
      rate(usage.generated_tokens() - 1, usage.generation_seconds()),
      usage.prompt_tokens(),
      rate(usage.prompt_tokens() - usage.cached_tokens(),
           usage.prompt_seconds()),
      finish.reason() == v1::Finish::REASON_CONTEXT_FULL
          ? "; the context is full"
          : "");
}

// Shows an answer as it comes. Thoughts go to standard error, so that a pipe
// gets only the text.
class AnswerDisplay {
 public:
  absl::Status Show(const v1::Delta& delta) {
    if (!delta.reasoning().empty()) ShowThought(delta.reasoning());
    if (delta.text().empty()) return absl::OkStatus();
    EndThought();
    answer_.mutable_content()->append(delta.text());
    return isatty(STDOUT_FILENO) != 0 ? Print(WithoutControls(delta.text()))
                                      : Print(delta.text());
  }

  // After Ctrl-C the line holds at least the terminal's "^C".
  absl::Status End(bool interrupted) {
    EndThought();
    const std::string& text = answer_.content();
    const bool in_line = interrupted || (!text.empty() && text.back() != '\n');
    return Print(in_line ? "\n" : "");
  }

  const v1::Message& answer() const { return answer_; }

 private:
  void ShowThought(const std::string& text) {
    answer_.mutable_reasoning()->append(text);
    in_thought_ = true;
    const bool dim =
        isatty(STDERR_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
    absl::FPrintF(stderr, "%s%s%s", dim ? "\033[2m" : "", WithoutControls(text),
                  dim ? "\033[22m" : "");
  }

  void EndThought() {
    if (!std::exchange(in_thought_, false)) return;
    Tell(answer_.reasoning().back() == '\n' ? "" : "\n");
  }

  v1::Message answer_;
  bool in_thought_ = false;
};

// Prints the answer to `chat`, and adds it there. A signal that CatchSignals()
// takes ends it with Cancelled.
absl::Status Answer(const Connection& connection, v1::ChatRequest& chat) {
  chat.set_model(connection.model.name());
  AnswerDisplay display;
  const absl::StatusOr<v1::Finish> finish = connection.client.Chat(
      chat, [&](const v1::Delta& delta) { return display.Show(delta); },
      TakeSignal);
  RETURN_IF_ERROR(display.End(absl::IsCancelled(finish.status())));
  RETURN_IF_ERROR(finish.status());
  Tell(Summary(*finish));
  v1::Message& answer = *chat.add_messages() = display.answer();
  answer.set_role("assistant");
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadPipedText() {
  ASSIGN_OR_RETURN(const std::string input, ReadStandardInput());
  const absl::string_view text = absl::StripTrailingAsciiWhitespace(
      absl::StripPrefix(input, "\xEF\xBB\xBF"));
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}});
}

// A caller may leave a pipe open that it never writes to.
bool PipedTextComes() {
  constexpr int kPatienceMs = 1000;
  if (isatty(STDIN_FILENO) != 0) return false;
  pollfd input = {STDIN_FILENO, POLLIN};
  if (poll(&input, 1, kPatienceMs) > 0) {
    // nohup leaves an input that is open only for writing.
    return (input.revents & POLLNVAL) == 0 &&
           (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_WRONLY;
  }
  Tell(
      "Nothing came on standard input within a second, so the prompt goes "
      "alone.");
  return false;
}

absl::StatusOr<std::string> ReadQuestion(const RunCommand& command) {
  std::string question = command.prompt.value_or("");
  if (!command.prompt || PipedTextComes()) {
    ASSIGN_OR_RETURN(const std::string text, ReadPipedText());
    absl::StrAppend(&question, question.empty() || text.empty() ? "" : "\n\n",
                    text);
  }
  if (!question.empty()) return question;
  if (!command.model.empty() && !FindModel(command.model).ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("There is no question, since \"", command.model,
                     "\" stands where the model belongs.", kPromptHint));
  }
  return absl::InvalidArgumentError(
      "There is no question. Pass one with -p or on standard input, or run "
      "this in a terminal to chat.");
}

absl::Status AnswerOnce(const RunCommand& command, v1::ChatRequest chat,
                        const ImageFiles& images) {
  ASSIGN_OR_RETURN(const std::string prompt, ReadQuestion(command));
  RETURN_IF_ERROR(AddMessage("user", prompt, chat, images));
  ASSIGN_OR_RETURN(const Connection connection, Connect(command));
  return Answer(connection, chat);
}

// `argument` is what follows "/image".
void RunImageCommand(absl::string_view argument, const Connection& connection,
                     ImageFiles& images) {
  if (!connection.model.takes_images()) {
    Tell(
        "This server takes no images. They need a model that reads them, and "
        "its encoder (--mmproj FILE).");
    return;
  }
  const std::string path = PathAsTyped(argument);
  const absl::Status status =
      path.empty() ? absl::InvalidArgumentError("Name a file: /image cat.jpg")
                   : Attach(path, images);
  Tell(status.ok() ? "[it goes with your next message]" : status.message());
}

// The images stay attached, unless they may be why the turn was refused.
void TellOfLostTurn(const absl::Status& status, ImageFiles& images) {
  Tell(absl::IsCancelled(status) ? "[stopped]" : status.message());
  if (images.empty()) return;
  if (!absl::IsCancelled(status) && !absl::IsUnavailable(status))
    images.clear();
  Tell(images.empty() ? "[the images were dropped; /image attaches one again]"
                      : "[the images go with your next message]");
}

absl::Status Converse(const RunCommand& command, const v1::ChatRequest& start,
                      ImageFiles images) {
  ASSIGN_OR_RETURN(const Connection connection, Connect(command));
  Tell(absl::StrFormat(
      "Chatting with %s.\nCtrl-C stops an answer, /clear starts over, and "
      "Ctrl-D or /exit leaves.%s",
      connection.model.name(),
      connection.model.takes_images()
          ? "\n/image FILE shows the model a picture."
          : ""));
  CatchSignals({SIGINT});
  LineEditor editor;
  v1::ChatRequest chat = start;
  while (const std::optional<std::string> message = editor.ReadMessage()) {
    if (*message == "/exit") break;
    if (*message == "/image" || absl::StartsWith(*message, "/image ")) {
      RunImageCommand(absl::StripPrefix(*message, "/image"), connection,
                      images);
      continue;
    }
    if (*message == "/clear") {
      chat = start;
      images.clear();
    }
    if (*message == "/clear" || message->empty()) continue;
    // A turn that fails or is stopped leaves no trace in the conversation.
    v1::ChatRequest longer = chat;
    absl::Status status = AddMessage("user", *message, longer, images);
    if (status.ok()) status = Answer(connection, longer);
    if (status.ok()) {
      chat = std::move(longer);
      images.clear();
    } else {
      TellOfLostTurn(status, images);
    }
    Tell("");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Execute(const RunCommand& command) {
  ASSIGN_OR_RETURN(const v1::ChatRequest chat, NewChat(command));
  ImageFiles images;
  for (const std::string& path : command.images) {
    RETURN_IF_ERROR(Attach(path, images));
  }
  return command.prompt || isatty(STDIN_FILENO) == 0
             ? AnswerOnce(command, chat, images)
             : Converse(command, chat, std::move(images));
}

}  // namespace motley
