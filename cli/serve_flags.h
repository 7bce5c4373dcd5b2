// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_SERVE_FLAGS_H_
#define MOTLEY_CLI_SERVE_FLAGS_H_

#include <climits>
#include <optional>
#include <string>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "coordinator/api/keep_alive.h"

namespace motley {

// The flags of `serve` that say which models it has, and how they chat.
class ServeFlags {
 public:
  // `serve` must outlive this.
  explicit ServeFlags(ServeCommand& serve) : serve_(serve) {}

  void AddModelTo(CLI::App& app, const char* help) {
    app.add_option("MODEL", word_, help)->type_name("");
    AddFlag(app, "-m,--model", "MODEL", flag_, "The same as MODEL");
    AddFlag(app, "--hf-repo", "NAME", repository_,
            "(-hf) OWNER/NAME[:QUANT], which is pulled if need be");
    // For the variables, which give way to all three.
    AddFlag(app, "--default-model", "", default_model_, "")->group("");
    AddFlag(app, "--default-hf-repo", "", default_repository_, "")->group("");
  }

  void AddRestTo(CLI::App& app) {
    for (CLI::Option* option : {
             AddFlag(app, "--reasoning-budget", "N", reasoning_budget_,
                     "The most tokens of a thought; -1 is any"),
             AddFlag(app, "--reasoning-format", "NAME", reasoning_format_,
                     "none leaves thoughts in the content (auto)")
                 ->check(CLI::IsMember(
                     {"auto", "none", "deepseek", "deepseek-legacy"})),
             AddFlag(app, "--chat-template", "TEXT", serve_.chat_template,
                     "Jinja, or chatml, llama2 or llama3 (the model's)"),
             AddFlag(app, "--chat-template-file", "FILE",
                     serve_.chat_template_file, "Holds such Jinja"),
             AddFlag(app, "--chat-template-kwargs", "JSON", template_variables_,
                     "An object of the template's variables"),
         }) {
      option->group("Defaults for requests");
    }
    constexpr int kMost = 1 << 24;
    for (CLI::Option* option : {
             AddFlag(app, "--request-context", "N", serve_.request_context,
                     "Tokens of cache for each of -np, unless -c is given")
                 ->check(CLI::Range(1, kMaxContext)),
             AddFlag(app, "--max-queue", "N", serve_.pool.waiting_requests,
                     "Requests that may wait; more get 503 (512)")
                 ->check(CLI::Range(1, kMost)),
         }) {
      option->group("Plan");
    }
    for (CLI::Option* option : {
             AddFlag(app, "--max-loaded-models", "N", serve_.pool.loaded_models,
                     "At once; 0 is as many as fit (3)")
                 ->check(CLI::Range(0, kMost)),
             AddFlag(app, "--keep-alive", "TIME", keep_alive_,
                     "How long an idle one stays; -1 is for ever (5m)"),
             AddFlag(app, "--load-timeout", "TIME", load_timeout_,
                     "How long one may take to load; 0 is any time (30m)"),
         }) {
      option->group("Without MODEL");
    }
  }

  // After the command's plan, request and hosts are set.
  absl::Status Finish() {
    RequestFlags& request = serve_.request;
    if (reasoning_budget_ >= 0) request.reasoning_budget = reasoning_budget_;
    request.thoughts_in_text = reasoning_format_ == "none";
    request.template_variables = template_variables_;

    PoolLimits& pool = serve_.pool;
    RETURN_IF_ERROR(ReadTime("--keep-alive", keep_alive_, pool.keep_alive));
    RETURN_IF_ERROR(
        ReadTime("--load-timeout", load_timeout_, pool.load_timeout));
    if (pool.load_timeout == absl::ZeroDuration()) {
      pool.load_timeout = absl::InfiniteDuration();
    }
    if (pool.loaded_models == 0) pool.loaded_models = INT_MAX;
    pool.fixed_context = serve_.plan.context_tokens.has_value();
    serve_.plan.max_queue = pool.waiting_requests;
    return FinishModel();
  }

 private:
  static absl::Status ReadTime(const char* flag,
                               const std::optional<std::string>& text,
                               absl::Duration& out) {
    if (!text) return absl::OkStatus();
    const std::optional<absl::Duration> time = ParseKeepAlive(*text);
    if (!time) {
      return absl::InvalidArgumentError(absl::StrCat(
          flag, " is \"", *text, "\". Pass seconds, or a time such as 1h30m."));
    }
    out = *time;
    return absl::OkStatus();
  }

  absl::Status FinishModel() {
    std::string& model = serve_.model;
    // An empty name is a script's variable that was not set.
    if ((word_ && flag_) || word_ == "" || flag_ == "") {
      return absl::InvalidArgumentError(
          "Name one model, as in `motley serve model.gguf`, or none to serve "
          "the stores.");
    }
    model = word_.value_or(flag_.value_or(""));
    if (model.empty() && repository_.empty()) {
      model = default_model_;
      repository_ = default_repository_;
    }
    if (model.empty() && !repository_.empty()) {
      model = repository_;
      serve_.pulls = true;
    }
    const char* needy = nullptr;
    if (!serve_.alias.empty()) needy = "--alias";
    if (!serve_.plan.encoder_path.value_or("").empty()) needy = "--mmproj";
    if (serve_.hosts) needy = "--listen-workers";
    if (!model.empty() || needy == nullptr) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        needy, " is for one model. Name it, as in `motley serve model.gguf`."));
  }

  ServeCommand& serve_;
  std::optional<std::string> word_;
  std::optional<std::string> flag_;
  std::string repository_;
  std::string default_model_;
  std::string default_repository_;
  int reasoning_budget_ = -1;
  std::string reasoning_format_;
  std::string template_variables_;
  std::optional<std::string> keep_alive_;
  std::optional<std::string> load_timeout_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_SERVE_FLAGS_H_
