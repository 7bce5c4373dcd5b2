motley_library(tiny_model SOURCES tiny_model.cc DEPS motley_gguf)
