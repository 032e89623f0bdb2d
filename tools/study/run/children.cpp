#include "tools/study/run/children.hpp"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/support/words.hpp"

namespace serve::detail::studies {
namespace {

[[noreturn]] void fail_call(const char* call) { throw Error(fmt::format("{}: {}", call, std::strerror(errno))); }

/// Never returns: unwinding would run the parent's destructors, and go on with its work.
[[noreturn]] void be_child(const std::function<void(int)>& work, int pipe, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    std::signal(fault, SIG_DFL);
  }
  const char* unknown = "an exception of an unknown type";
  try {
    work(pipe);
    std::fflush(nullptr);
    _exit(0);
  } catch (const std::bad_alloc&) {
    dprintf(pipe, "out of memory");
  } catch (const std::exception& error) {
    dprintf(pipe, "%s", error.what());
  } catch (...) {
    dprintf(pipe, "%s", unknown);
  }
  std::fflush(nullptr);
  _exit(1);
}

int reap(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::string failure_of(int status, std::string_view message) {
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    return fmt::format("ended by signal {} ({}){}", signal, strsignal(signal),
                       signal == SIGKILL ? ", perhaps for want of memory" : "");
  }
  if (WEXITSTATUS(status) == 0) return {};
  return message.empty() ? fmt::format("exited with status {}", WEXITSTATUS(status)) : std::string(message);
}

}  // namespace

Children::~Children() {
  for (const Child& child : running_) {
    kill(child.id, SIGKILL);
    close(child.pipe);
    reap(child.id);
  }
}

void Children::start(const std::function<void(int)>& work, Done done) {
  std::signal(SIGCHLD, SIG_DFL);  // If a launcher left it ignored, no exit status could be had.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_call("pipe");
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) be_child(work, ends[1], parent);
  close(ends[1]);
  if (child < 0) {
    close(ends[0]);
    fail_call("fork");
  }
  running_.push_back({child, ends[0], {}, std::move(done)});
}

/// A child's pipe closes when it ends, whichever way.
std::vector<Children::Child>::iterator Children::next_to_end() {
  constexpr std::size_t longest_message = 2000;
  std::vector<pollfd> pipes;
  pipes.reserve(running_.size());
  for (const Child& child : running_) {
    pipes.push_back({.fd = child.pipe, .events = POLLIN});
  }
  while (true) {
    if (poll(pipes.data(), pipes.size(), -1) < 0) {
      if (errno == EINTR) continue;
      fail_call("poll");
    }
    for (std::size_t i = 0; i < pipes.size(); ++i) {
      if (pipes[i].revents == 0) continue;
      std::array<char, longest_message> buffer{};
      const ssize_t count = read(pipes[i].fd, buffer.data(), buffer.size());
      if (count == 0) return running_.begin() + i;
      if (count > 0 && running_[i].message.size() < longest_message) running_[i].message.append(buffer.data(), count);
    }
  }
}

std::string Children::finish_one() {
  const auto place = next_to_end();
  const Child child = std::move(*place);
  running_.erase(place);
  close(child.pipe);
  child.done(failure_of(reap(child.id), trim(child.message)));
  return child.message;
}

}  // namespace serve::detail::studies
