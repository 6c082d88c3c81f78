// Faults as they occur in applications: teams of threads, queues, event loops, graphs.
#include <pthread.h>

#include <condition_variable>
#include <mutex>

#include "frame.cuh"

// Persistent threads that each do their part of a step between two barriers.
class Team {
 public:
  Team(int size, std::function<void(int)> part) {
    pthread_barrier_init(&barrier, nullptr, size + 1);
    for (int rank = 0; rank < size; ++rank)
      threads.emplace_back([=] {
        for (meet(); !dismissed; meet()) {
          part(rank);
          meet();
        }
      });
  }
  ~Team() {
    dismissed = true;
    meet();
    for (auto& thread : threads) thread.join();
  }
  void step() { meet(), meet(); }

 private:
  void meet() { pthread_barrier_wait(&barrier); }
  pthread_barrier_t barrier;
  bool dismissed = false;
  std::vector<std::thread> threads;
};

// A thread that takes jobs in order from a queue.
class Consumer {
 public:
  ~Consumer() {
    post(nullptr);
    thread.join();
  }
  void post(std::function<void()> job) {
    std::lock_guard lock(mutex);
    jobs.push_back(job);
    changed.notify_all();
  }
  void waitUntilAtMost(size_t unfinished) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return jobs.size() <= unfinished; });
  }
  cudaError_t drain() { return waitUntilAtMost(0), cudaDeviceSynchronize(); }

 private:
  void serve() {
    for (std::unique_lock lock(mutex);; changed.notify_all()) {
      changed.wait(lock, [&] { return !jobs.empty(); });
      auto job = jobs.front();
      if (!job) return;
      lock.unlock();
      job();
      lock.lock();
      jobs.pop_front();
    }
  }
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  std::thread thread{[this] { serve(); }};
};

// Three unequal subdomains. The two small ones allocate their halo, and their frees wait for the large one.
void subdomains(bool fixed) {
  cudaStream_t streams[] = {newStream(), newStream(), newStream()};
  char* fields[] = {newDevice(MiB), newDevice(MiB), newDevice(MiB)};
  Scratch halos[] = {Scratch(fixed, 6 * MiB), Scratch(fixed, 10 * MiB)};
  Team team(3, [&](int rank) {
    if (rank == 2) narrow(fields[rank], 1500, streams[rank]);
    else {
      halos[rank].use([&](char* halo) { narrow(halo, 200, streams[rank]); });
      hostWork(300);
      narrow(fields[rank], 600 + 200 * rank, streams[rank]);
    }
    CK(cudaStreamSynchronize(streams[rank]));
  });
  measure(10, [&](int) {
    team.step();
    hostWork(150);
  });
}

// The renderer allocates each tile. A writer thread downloads it, frees it and compresses it.
void tileWriter(bool fixed) {
  const int depth = 3;
  cudaStream_t render = newStream(), download = newStream();
  char *host = newPinned(2 * MiB), *ring[depth];
  cudaEvent_t rendered[depth];
  for (int slot = 0; slot < depth; ++slot) {
    ring[slot] = fixed ? newDevice(WIDE) : nullptr;
    rendered[slot] = newEvent();
  }
  Consumer writer;
  auto step = [&](int i) {
    writer.waitUntilAtMost(depth - 1);
    hostWork(250);
    char* tile = fixed ? ring[i % depth] : newDevice(WIDE);
    wide(tile, 700, render);
    CK(cudaEventRecord(rendered[i % depth], render));
    writer.post([&, tile, i] {
      CK(cudaStreamWaitEvent(download, rendered[i % depth]));
      CK(cudaMemcpyAsync(host, tile, 2 * MiB, DOWN, download));
      CK(cudaStreamSynchronize(download));
      if (!fixed) CK(cudaFree(tile));
      hostWork(500);
    });
  };
  measure(21, step, [&] { return writer.drain(); });
}

// An event loop polls for each reply, in a buffer pinned for it. Both versions also leak every third session.
void eventLoop(bool fixed) {
  cudaStream_t stream = newStream();
  char* model = newDevice(WIDE);
  PerUse<char*> replies(fixed, [] { return newPinned(3 * MiB); }, [](char* block) { CK(cudaFreeHost(block)); });
  measure(12, [&](int i) {
    if (i % 3 == 0) launch(newDevice(32 * MiB), 32 * MiB, 8, stream);
    wide(model, 800, stream);
    replies.use([&](char* reply) {
      CK(cudaMemcpyAsync(reply, model, 3 * MiB, DOWN, stream));
      cudaError_t state;
      while ((state = cudaStreamQuery(stream)) == cudaErrorNotReady) hostWork(40);
      CK(state);
      hostWork(120);
    });
  });
  cudaGetLastError();
}

// Coefficients go up one by one on the legacy default stream, between kernels on two blocking streams.
void coefficients(bool fixed) {
  cudaStream_t species[2];
  for (auto& stream : species) CK(cudaStreamCreate(&stream));
  char host[20 * 48] = {}, *onDevice = newDevice(MiB), *fields[] = {newDevice(MiB), newDevice(MiB)};
  const size_t piece = fixed ? sizeof host : 48;
  measure(25, [&](int) {
    hostWork(120);
    for (size_t at = 0; at < sizeof host; at += piece) CK(cudaMemcpy(onDevice + at, host + at, piece, UP));
    narrow(fields[0], 300, species[0]);
    narrow(fields[1], 180, species[1]);
  });
}

// Two threads on their per-thread default streams, each with a pool of its own.
void privatePools(bool fixed) {
  cudaMemPoolProps onDevice{};
  onDevice.allocType = cudaMemAllocationTypePinned;
  onDevice.location = {cudaMemLocationTypeDevice, 0};
  unsigned long long everything = ~0ull;
  cudaMemPool_t pools[2];
  for (auto& pool : pools) {
    CK(cudaMemPoolCreate(&pool, &onDevice));
    if (fixed) CK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  }
  Team team(2, [&](int rank) {
    for (int query = 0; query < 12; ++query) {
      void* table;
      CK(cudaMallocFromPoolAsync(&table, (40 + 30 * rank) * MiB, pools[rank], cudaStreamPerThread));
      narrow(table, 500, cudaStreamPerThread);
      CK(cudaFreeAsync(table, cudaStreamPerThread));
      CK(cudaStreamSynchronize(cudaStreamPerThread));
      hostWork(200);
    }
  });
  measure(1, [&](int) { team.step(); });
}

cudaGraphExec_t capture(cudaStream_t stream, const std::function<void()>& body) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  body();
  CK(cudaStreamEndCapture(stream, &graph));
  CK(cudaGraphInstantiate(&runnable, graph));
  return runnable;
}

// A callback logs each step in stream order, so the wait that once served the log is left over.
void loggedGraph(bool fixed) {
  cudaStream_t stream = newStream();
  char* state = newDevice(WIDE);
  cudaGraphExec_t timeStep = capture(stream, [&] {
    for (int stage = 0; stage < 4; ++stage) wide(state, 200, stream);
  });
  measure(20, [&](int) {
    hostWork(700);
    CK(cudaGraphLaunch(timeStep, stream));
    CK(cudaLaunchHostFunc(stream, [](void*) { hostWork(150); }, nullptr));
    if (!fixed) CK(cudaStreamSynchronize(stream));
  });
}

// The same with the older callback, which writes a checkpoint for longer than the step runs.
void checkpointCallback(bool fixed) {
  cudaStream_t stream = newStream();
  char* state = newDevice(WIDE);
  measure(16, [&](int) {
    hostWork(450);
    wide(state, 300, stream);
    CK(cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t, void*) { hostWork(600); }, nullptr, 0));
    if (!fixed) CK(cudaDeviceSynchronize());
  });
}

// Every seventh step rebuilds the neighbour lists in two temporary arrays.
void neighbourLists(bool fixed) {
  cudaStream_t stream = newStream();
  char* particles = newDevice(WIDE);
  Scratch cells(fixed, 24 * MiB), order(fixed, 72 * MiB);
  measure(42, [&](int i) {
    hostWork(200);
    wide(particles, 180, stream);
    narrow(particles, 40, stream);
    if (i % 7 != 3) return;
    cells.use([&](char* bins) {
      launch(bins, 24 * MiB, 400, stream);
      order.use([&](char* sorted) { launch(sorted, 72 * MiB, 400, stream); });
    });
  });
}

// Two faults. The fix pins the two input volumes; both versions allocate a workspace for each scan.
void volumes(bool fixed) {
  const size_t sizes[] = {20 * MiB, 6 * MiB};
  std::vector<char> pageable(sizes[0] + sizes[1], 1);
  char *host = fixed ? newPinned(pageable.size()) : pageable.data(), *x = newDevice(pageable.size());
  Scratch workspace(false, WIDE);
  measure(10, [&](int) {
    CK(cudaMemcpy(x, host, sizes[0], UP));
    launch(x, sizes[0], 2000);
    CK(cudaMemcpy(x + sizes[0], host + sizes[0], sizes[1], UP));
    wide(x, 300);
    workspace.use([](char* scratch) {
      wide(scratch, 400);
      narrow(scratch, 100);
    });
  });
}

// A half-ported model: each of three routines copies the pinned state in and out, as a data clause would.
void routineByRoutine(bool fixed) {
  const size_t bytes = 12 * MiB;
  cudaStream_t queue = newStream();
  char *host = newPinned(bytes), *state = newDevice(bytes);
  if (fixed) CK(cudaMemcpy(state, host, bytes, UP));
  measure(8, [&](int) {
    for (int rounds : {1500, 6000, 3000}) {
      if (!fixed) CK(cudaMemcpyAsync(state, host, bytes, UP, queue));
      launch(state, bytes, rounds, queue);
      if (fixed) continue;
      CK(cudaMemcpyAsync(host, state, bytes, DOWN, queue));
      CK(cudaStreamSynchronize(queue));
    }
  });
  if (fixed) CK(cudaMemcpy(host, state, bytes, DOWN));
}

// Healthy: a thread waits for each batch and post-processes it, while the next ones keep the GPU busy.
void completionThread(bool) {
  const int depth = 4;
  cudaStream_t stream = newStream();
  char *model = newDevice(WIDE), *tokens = newPinned(depth * MiB), *scores = newPinned(depth * KiB);
  cudaEvent_t done[] = {newEvent(), newEvent(), newEvent(), newEvent()};
  Consumer completions;
  auto step = [&](int i) {
    int slot = i % depth;
    completions.waitUntilAtMost(depth - 1);
    hostWork(300);
    CK(cudaMemcpyAsync(model, tokens + slot * MiB, 256 * KiB, UP, stream));
    for (int layer = 0; layer < 3; ++layer) wide(model, 500, stream);
    CK(cudaMemcpyAsync(scores + slot * KiB, model, KiB, DOWN, stream));
    CK(cudaEventRecord(done[slot], stream));
    completions.post([&, slot] {
      CK(cudaEventSynchronize(done[slot]));
      hostWork(400);
    });
  };
  measure(24, step, [&] { return completions.drain(); });
}

// Healthy: a graph owns its temporaries, and a table of results doubles three times early in the run.
void graphWithTemporaries(bool) {
  cudaStream_t stream = newStream();
  cudaGraphExec_t sweep = capture(stream, [&] {
    for (int level = 0; level < 3; ++level) {
      void* residual;
      CK(cudaMallocAsync(&residual, WIDE, stream));
      wide(residual, 700, stream);
      CK(cudaFreeAsync(residual, stream));
    }
  });
  size_t capacity = 2 * MiB, used = 0;
  char* table = newDevice(capacity);
  measure(20, [&](int) {
    used = std::min(used + MiB, 14 * MiB);
    if (used > capacity) {
      char* larger = newDevice(2 * capacity);
      CK(cudaMemcpyAsync(larger, table, capacity, cudaMemcpyDeviceToDevice, stream));
      CK(cudaStreamSynchronize(stream));
      CK(cudaFree(table));
      table = larger, capacity *= 2;
    }
    CK(cudaGraphLaunch(sweep, stream));
    launch(table, used, 50, stream);
  });
  CK(cudaFree(table));
}

int main(int argc, char** argv) {
  return dispatch(argc, argv, {{"subdomains", subdomains}, {"tile-writer", tileWriter},
                               {"event-loop", eventLoop}, {"coefficients", coefficients},
                               {"private-pools", privatePools}, {"logged-graph", loggedGraph},
                               {"neighbour-lists", neighbourLists}, {"volumes", volumes},
                               {"routine-by-routine", routineByRoutine}, {"completion-thread", completionThread},
                               {"graph-with-temporaries", graphWithTemporaries}, {"checkpoint-callback", checkpointCallback}});
}
