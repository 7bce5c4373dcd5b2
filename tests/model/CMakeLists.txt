motley_test(model
  SOURCES gguf_test.cc image_files.cc images_test.cc model_spec_test.cc
          share_test.cc writer_test.cc
  DEPS motley_architectures motley_images motley_tiny_model)
