// Device memory, and which host memory is pinned.
//
// An allocation is a mapping of its own, with guards and then unmapped pages on
// both sides. It is protected, so that touching it is a fault, except from when
// a stream's work opens it until the host stops waiting for that stream.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_MEMORY_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_MEMORY_H_

#include <cstddef>
#include <cstdint>

namespace motley::virtual_gpu {

int64_t UsedBytes(int device);

enum class Place { kPageable, kPinned, kDevice };
// Faults if the bytes are only partly in an allocation or a pinned range.
Place PlaceOf(const void* start, size_t bytes);

// Opens all of one card's memory, and closes that of the others.
void OpenDevice(int device);
// Opens the allocation that has these bytes. Faults if there is none.
void OpenAllocation(const void* start, size_t bytes);
void CloseAll();

// Opens device memory and sets its bytes.
void Fill(void* start, int value, size_t bytes);

// Around a kernel, while the card's memory is open. Returns its traffic.
void StartMeter(int device);
int64_t StopMeter();

// Faults if a guard of an open allocation has been written.
void CheckGuards();

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_MEMORY_H_
