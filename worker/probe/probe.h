// The commands with which worker programs measure their devices, for `motley
// topology --measure` and `motley doctor`.
//
// Each takes main()'s arguments, the command's name being argv[1], and returns
// the exit status. It prints lines of a name and a value, or else why it failed
// on standard error.

#ifndef MOTLEY_WORKER_PROBE_PROBE_H_
#define MOTLEY_WORKER_PROBE_PROBE_H_

namespace motley {

// probe THREADS CPU...
//
// Prints `bytes`, `fp32` and `int8`: what the products reach in a second with
// so many threads on these logical CPUs.
int RunCpuProbe(int argc, char** argv);

// probe
//
// Prints `bytes`, `fp32` and `fp16`: what a streaming read and cuBLAS reach in
// a second on the first card.
//
// probe link
//
// Joins the first card to that of another such process, checks the link as a
// server would, and prints its `bytes`. One process prints the link's `name`
// at once, and the other needs that in $MOTLEY_LINK_NAME. If the link is at
// fault, neither may ever end.
int RunCardProbe(int argc, char** argv);

}  // namespace motley

#endif  // MOTLEY_WORKER_PROBE_PROBE_H_
