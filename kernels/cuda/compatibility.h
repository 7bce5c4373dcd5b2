// Which cards a build can run on. It needs no CUDA.

#ifndef MOTLEY_KERNELS_CUDA_COMPATIBILITY_H_
#define MOTLEY_KERNELS_CUDA_COMPATIBILITY_H_

#include <string>
#include <vector>

namespace motley::cuda {

struct Software {
  // The compute capabilities that have machine code. The highest also has PTX
  // if it is 70 or more.
  std::vector<int> targets;
  // CUDA versions, such as 12090 for 12.9.
  int toolkit = 0;
  int driver = 0;
};

// Each gives the cause and the remedy, or nothing if all is well.
std::string DriverProblem(const Software& software);
std::string CardProblem(int sm, const Software& software);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_COMPATIBILITY_H_
