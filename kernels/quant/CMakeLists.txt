motley_library(quant SOURCES quantize.cc rescale.cc tensor_type.cc)
