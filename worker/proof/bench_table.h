#ifndef MOTLEY_WORKER_PROOF_BENCH_TABLE_H_
#define MOTLEY_WORKER_PROOF_BENCH_TABLE_H_

#include <ostream>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace motley::proof {

// What a kernel cannot avoid doing. One of the two is set: that which bounds
// it.
struct Work {
  double bytes = 0;
  double operations = 0;
};

// Prints the benchmark's results as they come.
class BenchTable {
 public:
  // `ceiling` is the most that the card does in a second, of both kinds.
  BenchTable(Work ceiling, std::ostream& out) : ceiling_(ceiling), out_(out) {}

  void Section(absl::string_view title, bool with_blas = false);
  // `blas_seconds` is empty, or cuBLAS's times in f16 and in f32.
  void Row(absl::string_view name, Work work, double seconds,
           absl::Span<const double> blas_seconds = {});

 private:
  const Work ceiling_;
  std::ostream& out_;
};

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_BENCH_TABLE_H_
