motley_library(quant SOURCES tensor_type.cc)
