#include "worker/proof/bench_table.h"

#include "absl/strings/str_format.h"

namespace motley::proof {

void BenchTable::Section(absl::string_view title, bool with_blas) {
  out_ << absl::StrFormat("\n%s\n  %-24s %12s %15s %10s%s\n", title, "", "time",
                          "rate", "of ceiling",
                          with_blas ? "   cuBLAS f16   cuBLAS f32" : "");
}

void BenchTable::Row(absl::string_view name, Work work, double seconds,
                     absl::Span<const double> blas_seconds) {
  const bool reads = work.bytes > 0;
  const double rate = (reads ? work.bytes : work.operations) / seconds;
  const double ceiling = reads ? ceiling_.bytes : ceiling_.operations;
  out_ << absl::StrFormat("  %-24s %9.1f us %8.*f %-6s %9.0f%%", name,
                          1e6 * seconds, reads ? 1 : 2,
                          rate / (reads ? 1e9 : 1e12),
                          reads ? "GB/s" : "TFLOPS", 100 * rate / ceiling);
  for (const double blas : blas_seconds) {
    out_ << absl::StrFormat(" %9.1f us", 1e6 * blas);
  }
  out_ << "\n" << std::flush;
}

}  // namespace motley::proof
