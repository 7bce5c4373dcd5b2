motley_test(model
  SOURCES gguf_test.cc model_spec_test.cc share_test.cc
  DEPS motley_architectures motley_tiny_model)
