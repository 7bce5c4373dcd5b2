motley_library(architectures
  SOURCES divide.cc encoder_room.cc encoder_search.cc encoder_spec.cc
          footprint.cc llama.cc model_spec.cc qwen3.cc qwen35.cc rotary.cc
          share.cc spec_reader.cc
  DEPS motley_gguf)

motley_library(planned
  SOURCES planned.cc DEPS motley_architectures motley_internal_proto)
