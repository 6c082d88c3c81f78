// A parallel region in each step, with a stream for each thread. The main thread is one of the team.
#include <omp.h>

#include "frame.cuh"

// Three workers allocate, and their frees wait for the main thread's long kernel.
void workersAllocate(bool fixed) {
  cudaStream_t streams[] = {newStream(), newStream(), newStream(), newStream()};
  char* fields[] = {newDevice(MiB), newDevice(MiB), newDevice(MiB), newDevice(MiB)};
  Scratch halos[] = {Scratch(fixed, 4 * MiB), Scratch(fixed, 8 * MiB), Scratch(fixed, 12 * MiB)};
  measure(12, [&](int) {
#pragma omp parallel num_threads(4)
    {
      int rank = omp_get_thread_num();
      if (rank == 0) narrow(fields[rank], 1800, streams[rank]);
      else {
        halos[rank - 1].use([&](char* halo) { narrow(halo, 150, streams[rank]); });
        narrow(fields[rank], 300 * rank, streams[rank]);
      }
      CK(cudaStreamSynchronize(streams[rank]));
    }
    hostWork(400);
  });
}

// The main thread allocates and is the last to arrive. Once it is fixed, it waits for the other two.
void masterAllocates(bool fixed) {
  cudaStream_t streams[] = {newStream(), newStream(), newStream()};
  char* fields[] = {newDevice(MiB), newDevice(MiB), newDevice(MiB)};
  Scratch halo(fixed, 16 * MiB);
  measure(15, [&](int) {
#pragma omp parallel num_threads(3)
    {
      int rank = omp_get_thread_num();
      if (rank == 0) halo.use([&](char* block) { narrow(block, 100, streams[rank]); });
      narrow(fields[rank], rank ? 700 * rank : 500, streams[rank]);
      CK(cudaStreamSynchronize(streams[rank]));
    }
    hostWork(250);
  });
}

int main(int argc, char** argv) {
  return dispatch(argc, argv, {{"openmp-workers", workersAllocate}, {"openmp-master", masterAllocates}});
}
