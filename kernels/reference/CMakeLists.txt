motley_library(reference
  SOURCES delta_net.cc reference_backend.cc sampler.cc
  DEPS motley_base motley_quant)
# Its passes over the whole vocabulary need vectorising.
set_source_files_properties(sampler.cc PROPERTIES COMPILE_OPTIONS -O3)
