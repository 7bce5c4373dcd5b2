motley_test(hub
  SOURCES names_test.cc safetensors_test.cc DEPS motley_hub)
