motley_library(gguf
  SOURCES gguf_file.cc metadata.cc parser.cc writer.cc
  DEPS motley_base motley_quant)
