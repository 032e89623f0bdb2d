#pragma once
// Work in forked processes, so that a policy which crashes, leaks or keeps globals spoils only its own run.

#include <functional>
#include <string>
#include <vector>

#include <sys/types.h>

namespace serve::detail::studies {

/// The calling process must have no other thread at work. A child dies with it.
class Children {
 public:
  /// Told why the work failed, or nothing if it did not.
  using Done = std::function<void(const std::string& failure)>;

  Children() = default;
  ~Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  std::size_t size() const { return running_.size(); }

  /// `work` fails by throwing, or by ending its process with a signal or a status other than 0. It is given the
  /// descriptor on which a program that it executes can say why.
  void start(const std::function<void(int)>& work, Done done);
  /// Waits for any one to end, and calls its `done`. Returns the first few thousand bytes that it said.
  std::string finish_one();

 private:
  struct Child {
    pid_t id = 0;
    int pipe = -1;
    std::string message;
    Done done;
  };

  std::vector<Child>::iterator next_to_end();

  std::vector<Child> running_;
};

}  // namespace serve::detail::studies
