// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_PLAN_FLAGS_H_
#define MOTLEY_CLI_PLAN_FLAGS_H_

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/units.h"
#include "cli/flags.h"
#include "cli/llama_flags.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

// The flags that shape a plan, which all commands that need one share.
class PlanFlags {
 public:
  void AddTo(CLI::App& app, const char* kernels_flag = "--kernels") {
    AddGroup(
        "Plan",
        {
            AddFlag(app, "--optimize", "GOAL", plan_.optimize,
                    "decode, prefill or throughput (balanced)"),
            AddFlag(app, "-c,--ctx-size", "N", plan_.context_tokens,
                    "Tokens of cache in all; 0 is the trained length"),
            AddFlag(app, "--parallel", "N", plan_.parallel,
                    "(-np) Requests at once, each with its part of the cache"),
            AddFlag(app, "-t,--threads", "N", plan_.threads,
                    "Threads of each CPU worker; -1 is automatic"),
            AddFlag(app, "-b,--batch-size", "N", plan_.batch_tokens,
                    "The most tokens in flight (2048)"),
            AddFlag(app, "--ubatch-size", "N", plan_.step_tokens,
                    "(-ub) The most tokens in one step (auto)"),
            AddFlag(app, "--devices", "LIST", devices_,
                    "(-dev) One worker each, such as cuda:0,cuda:1,cpu (auto)"),
            AddFlag(app, "--tensor-split", "LIST", shares_,
                    "(-ts) Their shares of the work, such as 4,1"),
            AddFlag(
                app, "--gpu-layers", "N", gpu_layers_,
                "(-ngl) The most layers on cards, with the head; auto or all"),
            AddFlag(app, "--split-mode", "MODE", plan_.split_mode,
                    "(-sm) layer, tensor to divide each layer, or none (auto)"),
            AddFlag(app, "--main-gpu", "N", plan_.main_gpu,
                    "(-mg) Which card that is (0)"),
            app.add_flag("--spread", plan_.spread,
                         "Use every card, even if fewer would be faster"),
            AddFlag(app, "--card-reserve", "SIZE", card_reserve_,
                    "Memory to leave free on each card, such as 1G (0)"),
            AddFlag(app, "--experts-on", "LIST", expert_hosts_,
                    "CPU workers for the routed experts, such as cpu,cpu"),
            AddFlag(app, "--n-cpu-moe", "N", plan_.hosted_layers,
                    "(-ncmoe) Keep the first N layers' experts off the cards"),
            app.add_flag("--cpu-moe", cpu_moe_, "(-cmoe) Keep all of them off"),
            AddFlag(app, "--expert-cache", "SIZE", expert_cache_,
                    "A card's memory for the most used of those, such as 2G "
                    "(auto)"),
            AddFlag(
                app, "--stream-on", "CARD", plan_.stream_on,
                "The card that computes them for long prompts, or none (auto)"),
            AddFlag(
                app, "--stream-from", "N", plan_.stream_rows,
                "The fewest tokens in a step for that (by the card's link)"),
            AddFlag(app, "--cache-ram", "SIZE", cache_ram_,
                    "(-cram) RAM for idle conversations, such as 8G (auto)"),
            AddFlag(app, "--trace", "FILE", plan_.trace_path,
                    "Write a timeline of the workers' steps, for Perfetto"),
            AddFlag(app, "--transport", "NAME", plan_.transport,
                    "Between cards: auto, shm or nccl"),
            AddFlag(
                app, kernels_flag, "NAME", plan_.kernels,
                "auto; cards: plain; CPUs: avx512, avxvnni, avx2, portable"),
        });
    AddContextTo(app);
    AddDraftingTo(app);
    AddImagesTo(app);
  }

  bool given() const {
    return std::ranges::any_of(
        options_, [](const CLI::Option* option) { return !option->empty(); });
  }

  absl::StatusOr<PlanOptions> Finish(std::vector<std::string>& notices) const {
    PlanOptions plan = plan_;
    if (plan.threads == -1 || plan.threads == 0) plan.threads.reset();
    if (plan.parallel == -1) plan.parallel.reset();
    plan.devices = SplitList(devices_);
    plan.expert_hosts = SplitList(expert_hosts_);
    RETURN_IF_ERROR(FinishRotary(plan.rotary));
    ASSIGN_OR_RETURN(plan.cache.keys,
                     ParseCacheType("-ctk", key_type_, notices));
    ASSIGN_OR_RETURN(plan.cache.values,
                     ParseCacheType("-ctv", value_type_, notices));
    RETURN_IF_ERROR(FinishDrafting(plan, notices));
    if (no_encoder_) plan.encoder_path = "";
    if (cpu_moe_) plan.hosted_layers = PlanOptions::kAllLayers;
    RETURN_IF_ERROR(FinishSizes(plan));
    ASSIGN_OR_RETURN(plan.gpu_layers, ParseGpuLayers(gpu_layers_));
    if (!shares_.empty()) {
      ASSIGN_OR_RETURN(plan.layer_shares, ParseShares(shares_));
    }
    return plan;
  }

 private:
  void AddGroup(const char* group,
                std::initializer_list<CLI::Option*> options) {
    for (CLI::Option* option : options)
      options_.push_back(option->group(group));
  }

  void AddDraftingTo(CLI::App& app) {
    AddGroup(
        "Drafting",
        {
            AddFlag(app, "--spec-type", "TYPE", drafting_,
                    "draft-mtp, ngram or none (draft-mtp if the file has it)"),
            AddFlag(app, "--spec-draft-n-max", "N", plan_.most_drafts,
                    "The most drafts that a request checks in a step (4)"),
            AddFlag(app, "--spec-draft-n-min", "N", plan_.least_drafts,
                    "The fewest, even where they do not pay (0)"),
        });
  }

  void AddImagesTo(CLI::App& app) {
    AddGroup(
        "Images",
        {
            AddFlag(app, "--mmproj", "FILE", plan_.encoder_path,
                    "(-mm) The image encoder (one that is beside the model)"),
            app.add_flag("--no-mmproj", no_encoder_, "Refuse images"),
            AddFlag(app, "--mmproj-on", "DEVICE", plan_.encoder_on,
                    "Where it runs: cpu, or a card such as cuda:1 (auto)"),
            AddFlag(app, "--image-min-tokens", "N", plan_.image_min_tokens,
                    "Smaller images are enlarged to this"),
            AddFlag(app, "--image-max-tokens", "N", plan_.image_max_tokens,
                    "Larger images are shrunk to this"),
        });
  }

  void AddContextTo(CLI::App& app) {
    RotaryOptions& rotary = plan_.rotary;
    AddGroup(
        "Longer contexts",
        {
            AddFlag(app, "--cache-type-k", "TYPE", key_type_,
                    "(-ctk) How keys are cached: f16, q8_0 or q4_0 (f16)"),
            AddFlag(app, "--cache-type-v", "TYPE", value_type_,
                    "(-ctv) And values"),
            AddFlag(app, "--rope-scaling", "TYPE", rotary.scaling,
                    "none, linear or yarn (the model's, or linear)")
                ->check(CLI::IsMember({"none", "linear", "yarn"})),
            AddFlag(app, "--rope-scale", "X", rotary.factor,
                    "Stretches the context X times"),
            AddFlag(app, "--rope-freq-scale", "X", frequency_scale_,
                    "Stretches it 1/X times"),
            AddFlag(app, "--rope-freq-base", "X", rotary.base,
                    "The base of the rotary frequencies"),
            AddFlag(app, "--yarn-orig-ctx", "N", rotary.original_context,
                    "The context before stretching"),
            AddFlag(app, "--yarn-beta-fast", "X", rotary.fast_turns,
                    "Pairs that turn more often in it keep their speed (32)"),
            AddFlag(app, "--yarn-beta-slow", "X", rotary.slow_turns,
                    "Pairs that turn less often are slowed in full (1)"),
        });
  }

  // Unset for "auto". So is -1, which is llama-server's "no limit".
  static absl::StatusOr<std::optional<int64_t>> ReadSize(
      const char* flag, const std::string& text) {
    const std::optional<int64_t> bytes = ParseBytes(text);
    if (bytes || text == "auto" || text == "-1") return bytes;
    return absl::InvalidArgumentError(absl::StrCat(
        flag, " is \"", text,
        "\". Pass a size such as 512M or 2G, 0 for none, or auto."));
  }

  absl::Status FinishSizes(PlanOptions& plan) const {
    ASSIGN_OR_RETURN(plan.expert_cache_bytes,
                     ReadSize("--expert-cache", expert_cache_));
    ASSIGN_OR_RETURN(plan.cache_ram_bytes, ReadSize("--cache-ram", cache_ram_));
    ASSIGN_OR_RETURN(const std::optional<int64_t> reserve,
                     ReadSize("--card-reserve", card_reserve_));
    plan.card_reserve_bytes = reserve.value_or(0);
    return absl::OkStatus();
  }

  absl::Status FinishDrafting(PlanOptions& plan,
                              std::vector<std::string>& notices) const {
    ASSIGN_OR_RETURN(plan.drafting, ParseDrafting(drafting_, notices));
    if (plan.most_drafts <= 0) plan.drafting = PlanOptions::Drafting::kNone;
    if (plan.most_drafts > kMaxDrafts) {
      notices.push_back(
          absl::StrCat("--spec-draft-n-max is held to ", kMaxDrafts, "."));
    }
    plan.most_drafts = std::clamp(plan.most_drafts, 1, kMaxDrafts);
    plan.least_drafts = std::clamp(plan.least_drafts, 0, plan.most_drafts);
    return absl::OkStatus();
  }

  // As for llama-server, 0 and -1 leave a setting to the model.
  absl::Status FinishRotary(RotaryOptions& rotary) const {
    if (frequency_scale_.value_or(0) > 0) {
      if (rotary.factor.value_or(0) > 0) {
        return absl::InvalidArgumentError(
            "--rope-scale and --rope-freq-scale set the same thing. Pass one.");
      }
      rotary.factor = 1 / *frequency_scale_;
    }
    for (std::optional<float>* number :
         {&rotary.factor, &rotary.base, &rotary.fast_turns,
          &rotary.slow_turns}) {
      if (number->value_or(0) <= 0) number->reset();
    }
    if (rotary.original_context.value_or(0) <= 0)
      rotary.original_context.reset();
    constexpr float kMost = 1e6F;
    if (const float factor = rotary.factor.value_or(1);
        factor > kMost || factor < 1 / kMost || rotary.base.value_or(2) <= 1) {
      return absl::InvalidArgumentError(
          "--rope-scale and --rope-freq-scale take 1e-6 to 1e6, and "
          "--rope-freq-base a number above 1.");
    }
    return absl::OkStatus();
  }

  PlanOptions plan_;
  std::optional<float> frequency_scale_;
  std::string devices_;
  std::string shares_;
  std::string expert_hosts_;
  bool cpu_moe_ = false;
  std::string expert_cache_ = "auto";
  std::string cache_ram_ = "auto";
  std::string card_reserve_ = "auto";
  std::string gpu_layers_ = "auto";
  std::string key_type_ = "f16";
  std::string value_type_ = "f16";
  std::string drafting_ = "auto";
  bool no_encoder_ = false;
  std::vector<CLI::Option*> options_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_PLAN_FLAGS_H_
