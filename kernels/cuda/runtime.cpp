#include "kernels/cuda/runtime.hpp"

#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "kernels/cuda/tuning.hpp"

namespace serve::detail::gpu {
namespace {

constexpr int oldest_capability = 80;  // bf16 on tensor cores, and asynchronous copies
constexpr int overlap_capability = 90;

[[noreturn]] void refuse_device(std::string_view cause) {
  throw InputError(fmt::format("the back end 'cuda' cannot run here: {}", cause));
}

/// 0 if there is no driver.
int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

/// A driver of the same major version starts, and fails only at the first code or call that is too new for it.
void refuse_if_driver_is_old(cudaError_t status) {
  if (status != cudaErrorInsufficientDriver && status != cudaErrorUnsupportedPtxVersion &&
      status != cudaErrorCallRequiresNewerDriver) {
    return;
  }
  const auto dotted = [](int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); };
  refuse_device(fmt::format("the driver is for CUDA {}, and this build needs one for {}", dotted(driver_version()),
                            dotted(CUDART_VERSION)));
}

/// Asks the runtime once for each key. Engines on several threads may share the GPU.
template <class Key, class Ask>
auto remembered(const Key& key, const Ask& ask) {
  static std::mutex mutex;
  static std::map<Key, decltype(ask())> answers;
  const std::lock_guard lock(mutex);
  const auto known = answers.find(key);
  return known != answers.end() ? known->second : answers[key] = ask();
}

Device find_device() {
  if (driver_version() == 0) refuse_device("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  refuse_if_driver_is_old(status);
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) refuse_device("the driver finds no GPU");
  if (status != cudaSuccess) refuse_device(cudaGetErrorString(status));

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "asking for the GPU's properties");
  Device found{properties.name, 10 * properties.major + properties.minor, properties.multiProcessorCount};
  if (found.capability < oldest_capability) {
    refuse_device(
        fmt::format("{} is sm_{}, and the kernels need sm_{}", found.name, found.capability, oldest_capability));
  }
  return found;
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise a library that checks for errors later would take this one for its own.
  refuse_if_driver_is_old(status);
  throw Error(fmt::format("CUDA failed in {}: {}", action, cudaGetErrorString(status)));
}

void refuse(std::string_view what) { throw InputError(fmt::format("the back end 'cuda' cannot {}", what)); }

const Device& device() {
  static const Device found = find_device();
  return found;
}

Bytes free_memory() {
  const std::string& name = device().name;
  std::size_t free = 0;
  std::size_t total = 0;
  // The first call makes a context, which itself takes some hundred megabytes.
  const cudaError_t status = cudaMemGetInfo(&free, &total);
  if (status != cudaSuccess) refuse_device(fmt::format("{}: {}", name, cudaGetErrorString(status)));
  return static_cast<Bytes>(free);
}

LoadedKernel load_kernel(const void* kernel) {
  return remembered(kernel, [kernel] {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    const auto dynamic_bytes = static_cast<int>(most_shared_bytes - attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes),
          "raising a kernel's shared memory");
    return LoadedKernel{.can_wait = attributes.ptxVersion >= overlap_capability};
  });
}

int resident_blocks(const void* kernel, int threads, std::size_t shared_bytes) {
  return remembered(std::tuple{kernel, threads, shared_bytes}, [&] {
    load_kernel(kernel);
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes),
          "asking for a kernel's occupancy");
    return blocks;
  });
}

Memory Memory::on_device(Bytes size) {
  Memory memory;
  if (size == 0) return memory;
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw InputError(fmt::format("{} has {} MiB free, which is too little for another {} MiB", device().name,
                                 free_memory() >> 20, size >> 20));
  }
  check(status, "allocating device memory");
  memory.data_.reset(data, cudaFree);
  memory.size_ = size;
  return memory;
}

Memory Memory::pinned(Bytes size) {
  Memory memory;
  void* data = nullptr;
  // Host and device share one address space on every 64-bit system, so the pointer serves both.
  check(cudaHostAlloc(&data, size, cudaHostAllocMapped), "allocating pinned memory");
  memory.data_.reset(data, cudaFreeHost);
  memory.size_ = size;
  return memory;
}

Memory Memory::copy_of(const void* source, Bytes size) {
  Memory memory = on_device(size);
  memory.upload(0, source, size);
  return memory;
}

void Memory::upload(Bytes offset, const void* source, Bytes size) const {
  if (size == 0) return;
  check(cudaMemcpy(data() + offset, source, size, cudaMemcpyDefault), "copying to the device");
  // From pageable memory, cudaMemcpy may return while the last part is still on its way.
  check(cudaDeviceSynchronize(), "copying to the device");
}

Stream::Stream() {
  device();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_.reset(stream, cudaStreamDestroy);
}

void Stream::copy(void* to, const void* from, Bytes size) {
  check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, handle()), "a copy");
  fence();
}

void Stream::copy_rows(void* to, Bytes to_stride, const void* from, Bytes from_stride, Bytes width, int rows) {
  check(cudaMemcpy2DAsync(to, to_stride, from, from_stride, width, rows, cudaMemcpyDefault, handle()), "a copy");
  fence();
}

void Stream::zero(void* data, Bytes size) {
  check(cudaMemsetAsync(data, 0, size, handle()), "clearing memory");
  fence();
}

void Stream::finish() {
  check(cudaStreamSynchronize(handle()), "running kernels");
  fence();
}

std::shared_ptr<CUgraph_st> Stream::record(const std::function<void()>& enqueue) {
  fence();
  check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeThreadLocal), "starting a graph");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();  // The stream is of no use until the capture has been ended.
  }
  fence();
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(handle(), &recorded);
  std::shared_ptr<CUgraph_st> graph;
  if (recorded != nullptr) graph.reset(recorded, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(status, "recording a graph");
  return graph;
}

Graph Stream::capture(const std::function<void()>& enqueue) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, record(enqueue).get(), 0), "building a graph");
  Graph graph(executable, cudaGraphExecDestroy);
  check(cudaGraphUpload(executable, handle()), "uploading a graph");
  return graph;
}

void Stream::replay(const Graph& graph) {
  check(cudaGraphLaunch(graph.get(), handle()), "starting a graph");
  fence();
}

bool Stream::next_may_overlap() { return !std::exchange(fenced_, false) && tuning().overlap != 0; }

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  event_.reset(event, cudaEventDestroy);
}

void Event::record(Stream& stream) {
  check(cudaEventRecord(event_.get(), stream.handle()), "recording an event");
  stream.fence();
}

void Event::wait() const { check(cudaEventSynchronize(event_.get()), "running kernels"); }

}  // namespace serve::detail::gpu
