// CUDA's vector types, with the alignment that a card insists on.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_VECTOR_TYPES_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_VECTOR_TYPES_H_

#define MOTLEY_PAIR(name, T)                         \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }

#define MOTLEY_VECTORS(name, T)                                      \
  MOTLEY_PAIR(name, T)                                               \
  struct name##3 { T x, y, z; };                                     \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };           \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

MOTLEY_VECTORS(char, signed char)
MOTLEY_VECTORS(uchar, unsigned char)
MOTLEY_VECTORS(short, short)
MOTLEY_VECTORS(ushort, unsigned short)
MOTLEY_VECTORS(int, int)
MOTLEY_VECTORS(uint, unsigned)
MOTLEY_VECTORS(float, float)
MOTLEY_PAIR(longlong, long long)
MOTLEY_PAIR(ulonglong, unsigned long long)
MOTLEY_PAIR(double, double)

#undef MOTLEY_VECTORS
#undef MOTLEY_PAIR

struct dim3 {
  constexpr dim3(unsigned vx = 1, unsigned vy = 1, unsigned vz = 1)
      : x(vx), y(vy), z(vz) {}
  unsigned x, y, z;
};

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_VECTOR_TYPES_H_
