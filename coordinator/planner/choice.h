// The decisions around the search: which flags have to give, where the image
// encoder goes, and how long the context is.

#ifndef MOTLEY_COORDINATOR_PLANNER_CHOICE_H_
#define MOTLEY_COORDINATOR_PLANNER_CHOICE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/planner/planner.h"
#include "coordinator/planner/search.h"

namespace motley {

// How much of the usual context, 32,768 tokens for each of -np, a plan has; 1
// with -c. Nothing that was not asked for may lower it.
double UsualPart(const internal::Capacity& capacity,
                 const PlanOptions& options);

class Chooser {
 public:
  // `model` and `offers` must outlive it.
  Chooser(const ModelSpec& model, Offers offers, PlanOptions options);
  Chooser(const Chooser&) = delete;
  Chooser& operator=(const Chooser&) = delete;

  // Finds the best plan at the smallest context that the options allow, even if
  // it exceeds the machines' memory. Settings that were found for another
  // engine or machine should not stop the server. So where they do not fit it
  // drops the devices' shares, splits by layer, or gives the hosts more layers,
  // each with a notice. The other calls need it to have succeeded.
  absl::Status Fit();

  // Whether the cards have all of the model, or there are none, RAM is not
  // short, and no flag has had to give.
  bool HasRoom() const;
  // Whether its plan is the better one, if it decodes `gain` times as fast. It
  // is not if it swaps, gives up more of the flags, or has more layers on CPUs.
  bool Beats(const Chooser& other, double gain) const;

  // Spends what memory is spare on the encoder and then on the context.
  // It is the last call.
  Planned Finish();

 private:
  absl::Status FindDevices();
  bool Solve();
  std::string WhyNoFit() const;
  void RaiseHostedLayers();
  void PlaceEncoder();
  void GrowContext(const Question& base, Solution& solution) const;
  void SetContext(int tokens, Question& question) const;
  // How many of the flags have had to give.
  int Concessions() const;
  // Of the CPUs' layers, those that no flag has put there.
  int Spilled(const Solution& solution) const;
  Planned Write(const Solution& solution) const;

  const ModelSpec& model_;
  const Offers offers_;
  PlanOptions options_;
  std::vector<std::string> notices_;
  int dropped_flags_ = 0;
  std::vector<Device> devices_;
  ExpertHosts hosts_;
  std::optional<Device> streamer_;  // Those that flags name.
  std::optional<Device> encoder_;
  Survey survey_;
  Lineups lineups_;
  Question question_;
  Solution best_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_CHOICE_H_
