#pragma once
// The CUDA runtime behind owning types. Every failure becomes an Error that says what was being done.

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <cuda_runtime_api.h>

#include <serve/core/types.hpp>

namespace serve::detail::gpu {

void check(cudaError_t status, const char* action);
/// Throws InputError, in a sentence that `what` completes: "the back end 'cuda' cannot ...".
[[noreturn]] void refuse(std::string_view what);

/// The first GPU that CUDA_VISIBLE_DEVICES leaves.
struct Device {
  std::string name;
  int capability = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
};

/// Throws InputError if there is no driver, no GPU, or one too old for the kernels.
const Device& device();
Bytes free_memory();

/// What a block may have on every GPU from sm_80 on.
inline constexpr int most_shared_bytes = 99 * 1024;

struct LoadedKernel {
  /// Whether await_earlier_kernels() does anything in it. That goes by what it was compiled for, and not by the GPU,
  /// which also runs code for older ones.
  bool can_wait = false;
};

/// The first call loads the kernel's code, and allows it most_shared_bytes.
LoadedKernel load_kernel(const void* kernel);
int resident_blocks(const void* kernel, int threads, std::size_t shared_bytes);

/// Memory of the device, or of the host that the device can reach too. Its first contents are unspecified.
class Memory {
 public:
  Memory() = default;
  static Memory on_device(Bytes size);
  static Memory pinned(Bytes size);
  /// A copy on the device, which is complete on return.
  static Memory copy_of(const void* source, Bytes size);

  /// Overwrites part of it, in the same way.
  void upload(Bytes offset, const void* source, Bytes size) const;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  Bytes size() const { return size_; }

 private:
  std::shared_ptr<void> data_;
  Bytes size_ = 0;
};

/// Work that was recorded once, with its arguments, and is started again by one call.
using Graph = std::shared_ptr<CUgraphExec_st>;

/// A queue of work for the device. Only `finish` waits for it.
///
/// Compiled for sm_90 or later, a kernel may start while the one before it still runs, and read its weights meanwhile.
/// So every kernel calls await_earlier_kernels() before it writes anything or reads what another kernel of the step
/// wrote.
class Stream {
 public:
  Stream();

  cudaStream_t handle() const { return stream_.get(); }
  /// Between any two kinds of memory.
  void copy(void* to, const void* from, Bytes size);
  void copy_rows(void* to, Bytes to_stride, const void* from, Bytes from_stride, Bytes width, int rows);
  void zero(void* data, Bytes size);
  void finish();

  /// Records what `enqueue` asks of this stream, and runs none of it.
  Graph capture(const std::function<void()>& enqueue);
  /// The same, for the sake of what launching does on the host alone.
  void record_and_drop(const std::function<void()>& enqueue) { record(enqueue); }
  void replay(const Graph& graph);

  /// Keeps the next kernel from starting early, since it reads what came before as if that were constant.
  void fence() { fenced_ = true; }
  /// Whether the kernel about to be launched may start early, if it can wait.
  bool next_may_overlap();

 private:
  std::shared_ptr<CUgraph_st> record(const std::function<void()>& enqueue);

  std::shared_ptr<CUstream_st> stream_;
  bool fenced_ = true;
};

/// A place in a stream, which the host can wait for while later work goes on.
class Event {
 public:
  Event();

  void record(Stream& stream);
  /// At once if it has never been recorded.
  void wait() const;

 private:
  std::shared_ptr<CUevent_st> event_;
};

}  // namespace serve::detail::gpu
