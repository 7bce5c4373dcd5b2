motley_library(quant SOURCES quantize.cc tensor_type.cc)
