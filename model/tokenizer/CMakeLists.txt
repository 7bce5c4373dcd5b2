motley_library(tokenizer
  SOURCES byte_pair_encoder.cc infill_tokens.cc
          sentence_piece_encoder.cc special_tokens.cc
          tokenizer.cc utf8.cc vocabulary.cc word_pattern.cc
  DEPS motley_base motley_gguf PkgConfig::utf8proc)
