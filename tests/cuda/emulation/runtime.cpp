// The functions of the CUDA runtime that the back end calls, under their real declarations. A program that links these
// takes nothing from the real library. The device is the smallest that the kernels claim to run on, but for its number.

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tests/cuda/emulation/emulation.hpp"
#include "tests/cuda/emulation/guarded_memory.hpp"

using Queue = std::vector<serve::test::emulation::Work>;

// NOLINTBEGIN(readability-identifier-naming): the runtime's headers name these.
struct CUstream_st {
  Queue queued;
  std::unique_ptr<CUgraph_st> recording;
  std::ptrdiff_t done = 0;  ///< How much work has left the queue.
};

struct CUevent_st {
  CUstream_st* stream = nullptr;
  std::ptrdiff_t place = 0;
};

struct CUgraph_st {
  Queue work;
  bool invalidated = false;
};

struct CUgraphExec_st {
  Queue work;
  std::size_t bytes;
};
// NOLINTEND(readability-identifier-naming)

namespace serve::test::emulation {
namespace {

struct Allocation {
  GuardedMemory memory;
  std::size_t size;
  bool on_device;
};

struct Runtime {
  std::map<const std::byte*, Allocation, std::greater<>> allocations;
  std::set<CUstream_st*> streams;
  std::map<const void*, std::size_t> shared_limits;
  std::map<const void*, int> ptx_versions;  ///< Of the kernels that have been loaded.
};

Runtime& runtime() {
  static auto* const state = new Runtime;  // Never destroyed: a test's static back end may outlive anything.
  return *state;
}

/// What waits for the device is not allowed while a stream records, and spoils the recording.
bool spoils_a_recording() {
  bool spoils = false;
  for (CUstream_st* stream : runtime().streams) {
    if (stream->recording) spoils = stream->recording->invalidated = true;
  }
  return spoils;
}

void run_first(CUstream_st& stream, std::ptrdiff_t count) {
  const Queue due(stream.queued.begin(), stream.queued.begin() + count);
  stream.queued.erase(stream.queued.begin(), stream.queued.begin() + count);
  stream.done += count;
  run_work(due);
}

void drain(CUstream_st& stream) { run_first(stream, std::ssize(stream.queued)); }

Queue& queue_of(cudaStream_t stream) { return stream->recording ? stream->recording->work : stream->queued; }

int ptx_version_of(const void* kernel) {
  return runtime().ptx_versions.emplace(kernel, machine().ptx_version).first->second;
}

cudaError_t allocate(void** data, std::size_t size, bool device) {
  if (spoils_a_recording()) return cudaErrorStreamCaptureUnsupported;
  if (device && size > ledger().free_memory) return cudaErrorMemoryAllocation;
  ++ledger().allocations;
  ledger().free_memory -= device ? size : 0;
  const GuardedMemory memory(size);
  std::byte* start = memory.fresh(size);
  runtime().allocations.emplace(start, Allocation{memory, size, device});
  *data = start;
  return cudaSuccess;
}

cudaError_t release(void* data) {
  if (const cudaError_t status = cudaDeviceSynchronize(); status != cudaSuccess) return status;
  const auto allocation = runtime().allocations.extract(static_cast<std::byte*>(data));
  if (!allocation) return cudaErrorInvalidValue;
  ledger().free_memory += allocation.mapped().on_device ? allocation.mapped().size : 0;
  return cudaSuccess;
}

const Allocation* allocation_with(const void* data, std::size_t size) {
  const auto* start = static_cast<const std::byte*>(data);
  const auto found = runtime().allocations.lower_bound(start);
  const bool inside = found != runtime().allocations.end() && start + size <= found->first + found->second.size;
  return inside ? &found->second : nullptr;
}

}  // namespace

Ledger& ledger() {
  static Ledger counts;
  return counts;
}

Machine& machine() {
  static Machine settings;
  return settings;
}

void enqueue(cudaStream_t stream, std::function<void()> work) { queue_of(stream).push_back({std::move(work)}); }

bool on_device(const void* data, std::size_t size) {
  const Allocation* allocation = allocation_with(data, size);
  return allocation != nullptr && allocation->on_device;
}

cudaError_t launch_kernel(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const dim3 blocks = config.gridDim;
  const dim3 threads = config.blockDim;
  const bool grid_fits = blocks.x >= 1 && blocks.x < 1U << 31 && blocks.y >= 1 && blocks.y <= 65535 && blocks.z == 1;
  const bool block_fits = threads.x >= 1 && threads.x <= 1024 && threads.x % lanes == 0 && threads.y * threads.z == 1;
  if (!grid_fits || !block_fits) return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > runtime().shared_limits.emplace(kernel, 48 * 1024).first->second) {
    return cudaErrorInvalidValue;
  }
  ledger().launches += config.stream->recording ? 0 : 1;
  const Launch launch{blocks, static_cast<int>(threads.x), config.dynamicSmemBytes, config.numAttrs > 0,
                      ptx_version_of(kernel) >= 90};
  queue_of(config.stream).push_back({std::move(thread), launch});
  return cudaSuccess;
}

}  // namespace serve::test::emulation

using namespace serve::test::emulation;

// NOLINTBEGIN(readability-identifier-naming)

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "an emulated GPU"};
  properties->major = 9;
  properties->multiProcessorCount = 6;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = ledger().free_memory;
  *total = Ledger{}.free_memory;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorInvalidConfiguration) return "invalid configuration argument";
  if (status == cudaErrorStreamCaptureUnsupported) return "operation not permitted when stream is capturing";
  if (status == cudaErrorMemoryAllocation) return "out of memory";
  return "invalid argument";
}

cudaError_t cudaMalloc(void** data, std::size_t size) { return allocate(data, size, true); }
cudaError_t cudaHostAlloc(void** data, std::size_t size, unsigned /*flags*/) { return allocate(data, size, false); }
cudaError_t cudaFree(void* data) { return release(data); }
cudaError_t cudaFreeHost(void* data) { return release(data); }

/// It does not wait for the back end's stream, which is not one that blocks.
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/) {
  if (!on_device(to, size) && !on_device(from, size)) return cudaErrorInvalidValue;
  std::memcpy(to, from, size);
  return cudaSuccess;
}

/// Pageable memory would make a real one wait, so here it is an error. So are ranges that overlap.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const std::size_t distance = std::abs(static_cast<std::byte*>(to) - static_cast<const std::byte*>(from));
  if (!allocation_with(to, size) || !allocation_with(from, size) || distance < size) return cudaErrorInvalidValue;
  enqueue(stream, [=] { std::memcpy(to, from, size); });
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_stride, const void* from, std::size_t from_stride,
                              std::size_t width, std::size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
  cudaError_t status = width <= std::min(to_stride, from_stride) ? cudaSuccess : cudaErrorInvalidPitchValue;
  for (std::size_t row = 0; row < rows && status == cudaSuccess; ++row) {
    status = cudaMemcpyAsync(static_cast<std::byte*>(to) + row * to_stride,
                             static_cast<const std::byte*>(from) + row * from_stride, width, kind, stream);
  }
  return status;
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t size, cudaStream_t stream) {
  if (!on_device(data, size)) return cudaErrorInvalidValue;
  enqueue(stream, [=] { std::memset(data, value, size); });
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  if (machine().driver_version < CUDART_VERSION) return cudaErrorUnsupportedPtxVersion;
  *attributes = {};
  attributes->ptxVersion = ptx_version_of(kernel);
  return cudaSuccess;
}

/// As if each thread had 128 registers, on sm_86.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*kernel*/, int threads,
                                                          std::size_t shared_bytes) {
  *blocks = std::min(512 / threads, static_cast<int>((std::size_t{100} << 10) / (shared_bytes + 1024)));
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorInvalidValue;
  if (value > 99 * 1024) return cudaErrorInvalidValue;  // the limit of sm_86 and sm_89
  runtime().shared_limits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = *runtime().streams.insert(new CUstream_st).first;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  runtime().streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (spoils_a_recording()) return cudaErrorStreamCaptureUnsupported;
  ++ledger().synchronizations;
  drain(*stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->done + std::ssize(stream->queued)};
  return cudaSuccess;
}

/// What was enqueued after the event stays undone.
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->stream == nullptr) return cudaSuccess;
  ++ledger().synchronizations;
  run_first(*event->stream, std::max<std::ptrdiff_t>(event->place - event->stream->done, 0));
  ledger().overlaps += event->stream->queued.empty() ? 0 : 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (spoils_a_recording()) return cudaErrorStreamCaptureUnsupported;
  ++ledger().synchronizations;
  for (CUstream_st* stream : runtime().streams) {
    drain(*stream);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream->recording) return cudaErrorIllegalState;
  stream->recording = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  std::unique_ptr<CUgraph_st> recorded = std::move(stream->recording);
  *graph = recorded && !recorded->invalidated ? recorded.release() : nullptr;
  return *graph != nullptr ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  if (machine().graph_bytes > ledger().free_memory) return cudaErrorMemoryAllocation;
  ++ledger().allocations;
  ++ledger().graphs;
  ledger().free_memory -= machine().graph_bytes;
  *executable = new CUgraphExec_st{graph->work, machine().graph_bytes};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  ++ledger().replays;
  std::ranges::copy(executable->work, std::back_inserter(queue_of(stream)));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  ledger().free_memory += executable->bytes;
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming)
