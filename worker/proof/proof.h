// The commands with which motley-worker-cuda proves itself on a user's cards.
//
// Each takes main()'s arguments, the command's name being argv[1], and runs on
// every usable card that the process sees, one after the other. It returns the
// exit status: 0 if all went well, 1 if not, 2 for a wrong argument, and 77,
// which test runners read as "skipped", if there is no such card.

#ifndef MOTLEY_WORKER_PROOF_PROOF_H_
#define MOTLEY_WORKER_PROOF_PROOF_H_

namespace motley {

// bench [--plain] [--tiny]. A virtual card always gets the tiny shapes.
int RunKernelBench(int argc, char** argv);

// compare [--plain] [MODEL.gguf]
int RunComparison(int argc, char** argv);

}  // namespace motley

#endif  // MOTLEY_WORKER_PROOF_PROOF_H_
