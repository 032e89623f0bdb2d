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

  /// Two independent loops at once, each of which half of the threads start on. So one that waits for memory and one
  /// that computes do not take turns.
  template <class First, class Second>
  void for_each_of_both(int first_tasks, const First& first, int second_tasks, const Second& second) {
    const int steps = first_tasks > second_tasks ? first_tasks : second_tasks;
    const auto take = [steps](long long step, int tasks, const auto& body, int thread) {
      for (auto task = static_cast<int>(step * tasks / steps); task < (step + 1) * tasks / steps; ++task) {
        body(task, thread);
      }
    };
    for_each(2 * steps, [&](int step, int thread) {
      step < steps ? take(step, first_tasks, first, thread) : take(step - steps, second_tasks, second, thread);
    });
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
