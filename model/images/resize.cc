#include "model/images/resize.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace motley {
namespace {

// The Catmull-Rom spline, which is 0 from a distance of 2 on.
double Cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// Makes each pixel along one axis from a run of the source's, in fixed point.
class Filter {
 public:
  struct Taps {
    size_t first = 0;  // Source pixel.
    std::vector<int16_t> weights;
  };

  Filter(int from_pixels, int to_pixels) : taps_(to_pixels) {
    const double scale = static_cast<double>(from_pixels) / to_pixels;
    // Widening the spline when shrinking is what averages away aliasing.
    const double widen = std::max(scale, 1.0);
    std::vector<std::vector<double>> exact(to_pixels);
    double largest = 0;
    for (int i = 0; i < to_pixels; ++i) {
      const double centre = (i + 0.5) * scale;
      const auto edge = [&](double side) {
        return std::clamp(static_cast<int>(std::lround(centre + side * widen)),
                          0, from_pixels);
      };
      taps_[i].first = edge(-2);
      double sum = 0;
      for (int j = edge(-2), end = edge(2); j < end; ++j) {
        sum += exact[i].emplace_back(Cubic((j + 0.5 - centre) / widen));
      }
      for (double& weight : exact[i]) {
        weight /= sum;
        largest = std::max(largest, weight);
      }
    }
    while (std::lround(std::ldexp(largest, fraction_bits_)) >
           std::numeric_limits<int16_t>::max()) {
      --fraction_bits_;
    }
    for (int i = 0; i < to_pixels; ++i) {
      for (const double weight : exact[i]) {
        taps_[i].weights.push_back(static_cast<int16_t>(
            std::lround(std::ldexp(weight, fraction_bits_))));
      }
    }
  }

  const std::vector<Taps>& taps() const { return taps_; }

  uint8_t ToByte(int32_t sum) const {
    const int32_t half = 1 << (fraction_bits_ - 1);
    return static_cast<uint8_t>(
        std::clamp((sum + half) >> fraction_bits_, 0, 255));
  }

 private:
  std::vector<Taps> taps_;
  int fraction_bits_ = 22;  // At most, so that sums of bytes fit 32 bits.
};

Image Blank(int width, int height) {
  return {width, height, std::vector<uint8_t>(size_t{3} * width * height)};
}

Image ResizeAcross(const Image& image, int width) {
  const Filter filter(image.width, width);
  Image result = Blank(width, image.height);
  uint8_t* out = result.rgb.data();
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* row = &image.rgb[size_t{3} * image.width * y];
    for (const Filter::Taps& taps : filter.taps()) {
      const uint8_t* in = row + 3 * taps.first;
      int32_t red = 0, green = 0, blue = 0;
      for (const int16_t weight : taps.weights) {
        red += weight * *in++;
        green += weight * *in++;
        blue += weight * *in++;
      }
      *out++ = filter.ToByte(red);
      *out++ = filter.ToByte(green);
      *out++ = filter.ToByte(blue);
    }
  }
  return result;
}

Image ResizeDown(const Image& image, int height) {
  const Filter filter(image.height, height);
  Image result = Blank(image.width, height);
  uint8_t* out = result.rgb.data();
  std::vector<int32_t> sums(size_t{3} * image.width);
  for (const Filter::Taps& taps : filter.taps()) {
    std::ranges::fill(sums, 0);
    const uint8_t* in = &image.rgb[taps.first * sums.size()];
    for (const int16_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    for (const int32_t sum : sums) *out++ = filter.ToByte(sum);
  }
  return result;
}

}  // namespace

Image ResizeImage(const Image& image, int width, int height) {
  return ResizeDown(ResizeAcross(image, width), height);
}

}  // namespace motley
