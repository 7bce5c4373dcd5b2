motley_library(images
  SOURCES decode.cc fit.cc jpeg.cc orientation.cc png.cc resize.cc webp.cc
  DEPS motley_base PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebp)
