motley_test(hub
  SOURCES image_files.cc images_test.cc names_test.cc quantize_test.cc
          safetensors_test.cc writer_test.cc
  DEPS motley_hub motley_images)
