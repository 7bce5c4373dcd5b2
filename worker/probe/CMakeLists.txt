motley_library(cpu_probe
  SOURCES cpu_probe.cc DEPS motley_cpu motley_stopwatch)

# As with motley_proof, a program links real or virtual kernels after it.
motley_library(card_probe
  SOURCES card_probe.cc DEPS motley_proof)
