#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/model_check.h"
#include "cli/probes.h"
#include "cli/progress_display.h"
#include "coordinator/supervisor/card_probe.h"
#include "model/hub/store.h"
#include "topology/diagnosis.h"

namespace motley {
namespace {

using enum Finding::Severity;

// Prints findings as they come, since some take long.
class Report {
 public:
  void Add(const Finding& finding) {
    constexpr const char* kLabels[] = {"ok", "warning", "PROBLEM"};
    if (finding.severity == kProblem) ++problems_;
    std::string text =
        absl::StrFormat("%-8s %s: %s\n", kLabels[finding.severity],
                        finding.subject, finding.text);
    if (!finding.remedy.empty()) {
      absl::StrAppendFormat(&text, "%-8s %s\n", "", finding.remedy);
    }
    printed_.Update(Print(text));
  }

  absl::Status Verdict() const {
    if (problems_ == 0) return printed_;
    return absl::FailedPreconditionError(absl::StrFormat(
        "Found %d problem%s.", problems_, problems_ == 1 ? "" : "s"));
  }

 private:
  int problems_ = 0;
  absl::Status printed_;
};

std::string NameOf(const internal::Card& card) {
  return absl::StrCat("cuda:", card.index());
}

// Returns the cards that this build can use.
std::vector<internal::Card> ExamineCuda(const internal::CardList& cards,
                                        Report& report) {
  if (!cards.problem().empty()) report.Add({kProblem, "CUDA", cards.problem()});
  std::vector<internal::Card> usable;
  for (const internal::Card& card : cards.cards()) {
    const std::string subject = absl::StrCat(NameOf(card), ", ", card.name());
    if (card.problem().empty()) {
      report.Add(
          {kOk, subject, "CUDA starts, and this build has code for it."});
      usable.push_back(card);
    } else if (card.sm() >= kOldestUsableSm) {
      report.Add({kProblem, subject, card.problem()});
    }
  }
  return usable;
}

void ExamineLinks(const std::vector<internal::Card>& cards, Report& report) {
  if (cards.size() < 2) return;
  if (const absl::Status nccl = FindNccl(); !nccl.ok()) {
    return report.Add({kWarning, "Peer links", std::string(nccl.message()),
                       "Until NCCL loads, cards pass data by shared memory."});
  }
  for (size_t a = 0; a < cards.size(); ++a) {
    for (size_t b = a + 1; b < cards.size(); ++b) {
      const std::string subject = absl::StrCat(
          "Peer link of ", NameOf(cards[a]), " and ", NameOf(cards[b]));
      const absl::Status status = ProbeLink(cards[a], cards[b]).status();
      report.Add(
          status.ok()
              ? Finding{kOk, subject, "Copies and sums arrive intact."}
              : Finding{kProblem, subject, std::string(status.message()),
                        "A server avoids such a link, after a wait that "
                        "--transport shm saves. To mend it, turn off PCIe ACS "
                        "and the IOMMU, or set NCCL_P2P_DISABLE=1."});
    }
  }
}

}  // namespace

absl::Status Execute(const DoctorCommand& command) {
  ModelCheck model;
  if (command.model) {
    ASSIGN_OR_RETURN(const std::string path, FindModel(*command.model));
    ProgressDisplay display;
    model = CheckModel(path, display.reporter());
  }
  const internal::CardList cards = ProbeCards();
  Evidence evidence = GatherEvidence();
  evidence.model_bytes = model.weight_bytes;
  for (const internal::Card& card : cards.cards()) {
    if (card.link_bytes_per_second() == 0) continue;
    evidence.uploads[card.uuid()] = card.link_bytes_per_second();
  }

  Report report;
  for (const Finding& finding : Diagnose(evidence)) report.Add(finding);
  for (const Finding& finding : model.findings) report.Add(finding);
  ExamineLinks(ExamineCuda(cards, report), report);
  return report.Verdict();
}

}  // namespace motley
