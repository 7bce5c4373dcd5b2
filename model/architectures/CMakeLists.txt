motley_library(architectures
  SOURCES footprint.cc llama.cc model_spec.cc qwen3.cc qwen35.cc spec_reader.cc
  DEPS motley_gguf)
