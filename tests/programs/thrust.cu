// Cases that use Thrust.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include "frame.cuh"

constexpr int SEGMENTS = 32;
struct Offsets { int of[SEGMENTS]; };

__device__ void relax(float* segment, int rounds) {
  float v = segment[threadIdx.x];
  for (int k = 0; k < rounds; ++k) v = v * 0.999f + 0.001f;
  segment[threadIdx.x] = v;
}
__global__ void raggedByPointer(float* x, const int* offsets, int rounds) { relax(x + offsets[blockIdx.x], rounds); }
__global__ void raggedByValue(float* x, Offsets offsets, int rounds) { relax(x + offsets.of[blockIdx.x], rounds); }

// A wrapper puts each ragged batch's offsets into a device_vector for the length of one launch.
void raggedBatches(bool fixed) {
  float* x = (float*)newDevice(MiB);
  measure(30, [&](int i) {
    Offsets offsets;
    for (int s = 0; s < SEGMENTS; ++s) offsets.of[s] = s * 512 + i;
    hostWork(90);
    const int rounds = 30000 + i % 3 * 25000;
    if (fixed) return raggedByValue<<<SEGMENTS, 128>>>(x, offsets, rounds);
    thrust::device_vector<int> onDevice(offsets.of, offsets.of + SEGMENTS);
    raggedByPointer<<<SEGMENTS, 128>>>(x, onDevice.data().get(), rounds);
  });
}

__global__ void hashCells(unsigned* keys, unsigned seed) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  keys[i] = (i + seed) * 2654435761u;
}

// Particles are sorted by cell in each step, and their number changes.
void sortParticles(bool fixed) {
  struct Arena {
    using value_type = char;
    char* block;
    char* allocate(size_t) { return block; }
    void deallocate(char*, size_t) {}
  } arena{fixed ? newDevice(256 * MiB) : nullptr};
  unsigned *keys = (unsigned*)newDevice(WIDE), *ids = (unsigned*)newDevice(WIDE);
  char* field = newDevice(WIDE);
  measure(15, [&](int i) {
    const int n = (2048 + i * 331 % 2000) * 1024;
    hashCells<<<n / 256, 256>>>(keys, i);
    if (fixed) thrust::sort_by_key(thrust::cuda::par(arena), keys, keys + n, ids);
    else thrust::sort_by_key(thrust::device, keys, keys + n, ids);
    wide(field, 500);
    hostWork(200);
  });
}

int main(int argc, char** argv) {
  return dispatch(argc, argv, {{"ragged-batches", raggedBatches}, {"sort-particles", sortParticles}});
}
