// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_BENCH_FLAGS_H_
#define MOTLEY_CLI_BENCH_FLAGS_H_

#include <string>
#include <vector>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/plan_flags.h"

namespace motley {

// `motley bench`, in both its forms. The short flags are llama-bench's.
class BenchFlags {
 public:
  void AddTo(CLI::App& app, const char* model_help) {
    CLI::Option* model =
        app.add_option("MODEL,-m,--model", bench_.model, model_help)
            ->type_name("");
    app.add_flag("--kernels", kernels_,
                 "Instead, print each card's kernels beside its ceiling")
        ->excludes(model);
    const CLI::Range tokens(0, kMaxContext);
    AddFlag(app, "-p,--n-prompt", "N", bench_.prompt_tokens,
            "Tokens in the prompt that is timed; 0 skips it (512)")
        ->check(tokens);
    AddFlag(app, "-n,--n-gen", "N", bench_.new_tokens,
            "Tokens in each answer; 0 skips them (64)")
        ->check(tokens);
    AddFlag(app, "-d,--n-depth", "LIST", depths_,
            "Tokens that come before those, such as 0,8192 (0)");
    AddFlag(app, "--clients", "LIST", clients_, "Answers at once (1,4)");
    AddFlag(app, "-r,--repetitions", "N", bench_.rounds, "Of each test (3)")
        ->check(CLI::Range(1, 1000));
    app.add_flag("--json", bench_.json, "Print JSON");
    // Here --kernels takes no value.
    plan_.AddTo(app, "--kernel-set");
  }

  absl::StatusOr<Command> Finish(std::vector<std::string>& notices) {
    ASSIGN_OR_RETURN(bench_.plan, plan_.Finish(notices));
    if (kernels_) return BenchCommand{bench_.plan.devices};
    if (bench_.model.empty()) {
      return absl::InvalidArgumentError(
          "Name a model, or pass --kernels to measure the cards' kernels.");
    }
    if (bench_.prompt_tokens == 0 && bench_.new_tokens == 0) {
      return absl::InvalidArgumentError(
          "With -p 0 and -n 0 there is nothing to time. Leave one out.");
    }
    ASSIGN_OR_RETURN(bench_.depths, Numbers("-d", depths_, 0, kMaxContext));
    ASSIGN_OR_RETURN(bench_.clients, Numbers("--clients", clients_, 1, 256));
    return bench_;
  }

 private:
  static absl::StatusOr<std::vector<int>> Numbers(absl::string_view flag,
                                                  absl::string_view list,
                                                  int lowest, int highest) {
    std::vector<int> numbers;
    bool valid = true;
    for (const std::string& text : SplitList(list)) {
      int& number = numbers.emplace_back();
      valid &= absl::SimpleAtoi(text, &number) && number >= lowest &&
               number <= highest;
    }
    if (valid && !numbers.empty()) return numbers;
    return absl::InvalidArgumentError(
        absl::StrCat(flag, " takes numbers from ", lowest, " to ", highest,
                     " with commas between them, but got \"", list, "\"."));
  }

  BenchModelCommand bench_;
  PlanFlags plan_;
  bool kernels_ = false;
  std::string depths_ = "0";
  std::string clients_ = "1,4";
};

}  // namespace motley

#endif  // MOTLEY_CLI_BENCH_FLAGS_H_
