motley_library(reference
  SOURCES reference_backend.cc
  DEPS motley_base motley_quant)
