#pragma once

namespace serve::detail {

/// Parallel loops, as kernels see them. A back end owns the threads.
class Threads {
 public:
  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task in [0, tasks), and returns when all are done. The caller is thread 0.
  /// If a call throws, tasks not yet begun may be dropped, and the first exception is thrown here. Loops do not nest.
  template <class Body>
  void for_each(int tasks, const Body& body) {
    run(tasks, &body,
        [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 protected:
  using Call = void (*)(const void* body, int task, int thread);

  explicit Threads(int size) : size_(size) {}
  ~Threads() = default;

 private:
  virtual void run(int tasks, const void* body, Call call) = 0;

  int size_;
};

}  // namespace serve::detail
