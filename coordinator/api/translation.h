// Tools for a dialect that is translated into OpenAI's chat.

#ifndef MOTLEY_COORDINATOR_API_TRANSLATION_H_
#define MOTLEY_COORDINATOR_API_TRANSLATION_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/dialect.h"

namespace motley {

// A place in a request's body, which errors name as the client would:
// `messages[2].content`. One that is absent is null. The body must outlive it.
class Field {
 public:
  explicit Field(const Json& body) : value_(&body) {}

  Field operator[](const char* key) const;

  const Json& json() const { return *value_; }
  const std::string& name() const { return name_; }
  bool given() const { return !value_->is_null(); }
  bool Is(absl::string_view text) const;

  // As WrongValue().
  absl::Status MustBe(absl::string_view wanted) const;

  // These take null for nothing to do.
  template <typename T>
  absl::Status Read(T& out) const {
    return given() ? ReadValue(*value_, name_, out) : absl::OkStatus();
  }
  absl::Status ForEach(
      absl::FunctionRef<absl::Status(const Field&)> visit) const;
  absl::Status CheckObject() const;

  // This does not.
  absl::StatusOr<std::string> Text() const;

 private:
  Field(const Json& value, std::string name)
      : value_(&value), name_(std::move(name)) {}

  const Json* value_;
  std::string name_;
};

// The texts and image marks of one message, in order.
using Parts = std::vector<std::string>;

// Stands for a PDF or the like. An agent sends its whole history each time, so
// to refuse the file would be to refuse every later turn.
inline constexpr char kUnreadFileNote[] =
    "[A file was attached here, but this server cannot read it. Its content is "
    "needed as plain text.]";

// An OpenAI chat request in the making.
class ChatDraft {
 public:
  const Json& chat() const { return chat_; }
  const Attachments& images() const { return images_; }

  // Takes what ReadInlineFile() does, and returns the image's mark.
  absl::StatusOr<std::string> AddImage(const Field& file);

  // The result is valid until the next message is added.
  Json& AddMessage(absl::string_view role, const Parts& content);

  // These add to the assistant's turn, and begin one if another spoke last.
  void AddText(const Parts& content);
  void AddReasoning(absl::string_view text);
  // `arguments` is an object, or a string that holds one.
  void AddCall(const Json& id, const std::string& name, const Json& arguments);

  void AddTool(const std::string& name, const Json& description,
               const Json& parameters);
  void RequireTool(const std::string& name);
  // Takes `chat_template_kwargs`. Call it before SetThinking().
  absl::Status ReadTemplateVariables(const Field& body);
  void SetThinking(bool on);
  // Null allows any object.
  void SetSchema(const Json& schema);
  // For a field that needs no translation. Null sets nothing.
  void Set(const char* key, const Json& value);

  // As those of Service and Call. Each of these uses up the images.
  absl::StatusOr<int> CountTokens(const Service& service);
  absl::Status MoveTo(const Call& call, Request& request);
  // MoveTo(), and then Answer().
  absl::Status Answer(const Call& call, Request& request, AnswerFormat& format);

 private:
  Json& AssistantTurn();

  Json chat_ = {{"messages", Json::array()}};
  Attachments images_;
};

// Words an answer as a list of blocks, each a thought, a text or a call. In a
// stream, one ends before the next begins.
class BlockFormat : public AnswerFormat {
 public:
  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) final;
  std::string Next(const Delta& delta) final;
  std::string Closing(const Finish& finish) final;

 protected:
  enum class Kind : uint8_t { kReasoning, kText, kCall };
  enum class State : uint8_t { kOpen, kWhole, kCutShort };

  struct Block {
    int index = 0;
    Kind kind = Kind::kText;
    State state = State::kOpen;
    std::string text;  // So far. A call's is its arguments.
    ToolCall call;
  };

  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  // The reply to a request that does not stream.
  virtual Json Reply(const Finish& finish) = 0;

  // Events. A block begins empty, and grows at least once.
  virtual std::string BlockBegan(const Block& block) = 0;
  virtual std::string BlockGrew(const Block& block,
                                const std::string& text) = 0;
  virtual std::string BlockEnded(const Block& block) = 0;
  virtual std::string AnswerEnded(const Finish& finish) = 0;

  std::string Extend(Kind kind, const std::string& text,
                     const ToolCall& call = {});
  std::string EndBlock(State state);

  std::vector<Block> blocks_;
  bool streams_ = true;
};

// What the body calls the model, or else what the service does.
std::string ModelNameOf(const Call& call);

// Empty if ParseJsonObject() refuses them. A number that is no integer of 64
// bits becomes the nearest double.
Json ArgumentsOf(const ToolCall& call);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_TRANSLATION_H_
