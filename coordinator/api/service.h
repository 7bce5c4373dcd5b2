#ifndef MOTLEY_COORDINATOR_API_SERVICE_H_
#define MOTLEY_COORDINATOR_API_SERVICE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/allowance.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/embedding.h"
#include "coordinator/api/generation.h"
#include "coordinator/api/image_intake.h"
#include "coordinator/api/infill.h"
#include "coordinator/api/request.h"
#include "coordinator/chat/chat_template.h"
#include "coordinator/engine/engine.h"
#include "model/tokenizer/prompt_text.h"
#include "model/tokenizer/tokenizer.h"
#include "nlohmann/json_fwd.hpp"

namespace motley {

class ChatForm;
class ConstraintMaker;

// What the error for too long a prompt carries besides its message.
struct ContextOverflow {
  // A lower bound, if the text was refused without being tokenized.
  int64_t prompt_tokens = 0;
  int context_tokens = 0;
};

// Nothing for any other error.
std::optional<ContextOverflow> ContextOverflowOf(const absl::Status& error);

uint64_t RandomSeed();

// A model as every protocol sees it: text and conversations in, answers out.
// Any thread may call.
class Service {
 public:
  struct Parts {
    std::string name;  // What the API calls the model.
    std::string path;
    RequestDefaults defaults;
    std::unique_ptr<Tokenizer> tokenizer;
    // Without one, only conversations fail, and they give this reason.
    absl::StatusOr<std::unique_ptr<ChatTemplate>> chat_template =
        absl::NotFoundError("There is none.");
    // Last, so that it goes first: its requests use the tokenizer.
    std::unique_ptr<Engine> engine;
  };

  explicit Service(Parts parts);
  ~Service();

  const std::string& name() const { return parts_.name; }
  const std::string& path() const { return parts_.path; }
  const Tokenizer& tokenizer() const { return *parts_.tokenizer; }
  const Engine& engine() const { return *parts_.engine; }
  const RequestDefaults& defaults() const { return parts_.defaults; }

  // Empty if the model has none that can be used.
  absl::string_view template_source() const;
  // What the template knows of. Tools are explained to any other model.
  bool can_call_tools() const;
  bool can_think() const;

  // Makes `request` answer `chat`, which has the form of an OpenAI chat
  // request; see ReadConversation(). It sets the prompt as SetPrompt() does,
  // and how the answer is bound and read. `images` are those whose marks are
  // already in the messages.
  absl::Status SetChat(const nlohmann::ordered_json& chat, Wanted wanted,
                       Request& request, Attachments images = {}) const;

  // The text of that prompt, with kMediaMarker for each image, and its number
  // of tokens, which may exceed the context. Neither encodes an image.
  absl::StatusOr<std::string> RenderChat(
      const nlohmann::ordered_json& chat) const;
  absl::StatusOr<int> CountChatTokens(const nlohmann::ordered_json& chat,
                                      Attachments images = {}) const;

  // Refuses a prompt whose text cannot fit in the context, whatever its tokens.
  // Call this first: tokenizing takes many times the text's size in memory.
  absl::Status CheckPromptBytes(size_t bytes) const;

  // Tokenizes the beginning of a prompt. It gets BOS if the model wants that
  // and the text does not already begin with it.
  std::vector<int32_t> EncodePrompt(const PromptText& text) const;

  // Checks and tokenizes `text` into `request`, with each of `images` in place
  // of its mark. They are encoded only if all of it fits, which can take
  // minutes. `request` must not outlive the service.
  absl::Status SetPrompt(const PromptText& text, const Attachments& images,
                         Wanted wanted, Request& request) const;

  // The first takes all of `infill`. The second keeps as much as llama-server.
  absl::StatusOr<std::vector<int32_t>> EncodeInfill(const Infill& infill) const;
  absl::StatusOr<std::vector<int32_t>> EncodeNearInfill(
      const Infill& infill) const;

  // As CheckPromptBytes(), for a text to embed.
  absl::Status CheckInputBytes(size_t bytes) const;

  // Ends a text to embed with EOS, if the model wants that and it is not there.
  void EndInput(std::vector<int32_t>& tokens) const;

  absl::StatusOr<Embeddings> Embed(const EmbeddingRequest& request,
                                   Wanted wanted) const;

  // A request with the server's defaults, a seed and no prompt.
  Request NewRequest() const;

  // See Generation::Start(). The result must not outlive the service.
  absl::StatusOr<std::unique_ptr<Generation>> Start(
      const Request& request) const;

  // From now on every generation, open or new, fails with StoppingError().
  void Stop() { stopping_ = true; }
  bool stopping() const { return stopping_; }

 private:
  // Set if text of that size cannot fit in the context.
  std::optional<ContextOverflow> OverflowOfText(size_t bytes) const;

  // Before the engine, whose requests pay back their loans as it goes.
  mutable Allowance embedding_turns_;
  mutable ImageIntake image_intake_;
  const std::unique_ptr<ConstraintMaker> constraints_;
  const Parts parts_;
  const std::unique_ptr<const ChatForm> chat_form_;  // Null without a template.
  const size_t longest_piece_bytes_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_SERVICE_H_
