// A run that is cut off leaves each of its files as it was.

#include <csignal>

#include <fcntl.h>
#include <unistd.h>

#include "src/core/words.hpp"
#include "tests/cli/helpers.hpp"

namespace serve::test {

struct EarlierOutputs : ScratchFolder {
  const Words names = {"result.json", "steps.jsonl", "timeline.json"};

  EarlierOutputs() {
    for (const std::string& name : names) {
      write(name, "earlier");
    }
  }

  /// `script` has the command as its arguments.
  ProgramRun bench_under(const std::string& script, const std::string& requests) const {
    return run_program(
        {"bash", "-c", script, "bash", servelab_path(), "bench", "--backend=sim", "--max-num-seqs=1", "--num-prompts",
         requests, "--result-filename", names[0], "--step-log", names[1], "--timeline", names[2]},
        {.folder = path()});
  }

  void check_untouched() const {
    for (const std::string& name : names) {
      BOOST_TEST(file_text(path() / name) == "earlier");
    }
  }

  std::ptrdiff_t file_count() const { return std::distance(std::filesystem::directory_iterator(path()), {}); }

  bool has_nameless_files() const {
    const int descriptor = open(path().c_str(), O_TMPFILE | O_WRONLY, 0600);
    return descriptor >= 0 && close(descriptor) == 0;
  }
};

BOOST_FIXTURE_TEST_SUITE(interruptions, EarlierOutputs)

BOOST_AUTO_TEST_CASE(a_signal_in_the_middle_of_writing) {
  // Job control lets a job in the background hear SIGINT. The signal comes once an output has had a part of its text.
  const std::string script = R"sh(set -m; "$@" &
    until [[ $(stat -L -c %s /proc/$!/fd/{3..9} 2>/dev/null) =~ [0-9]{5} ]] || ! kill -0 $!; do sleep 0.01; done
    kill -SIGNAL $!; set +m; trap '' INT; wait $!)sh";
  for (const int signal : {SIGINT, SIGKILL}) {
    const ProgramRun run = bench_under(detail::replace_all(script, "SIGNAL", std::to_string(signal)), "100000");
    BOOST_TEST(run.status == 128 + signal, run.errors);
    check_untouched();
    BOOST_TEST((file_count() == 3 || !has_nameless_files()));
  }
}

BOOST_AUTO_TEST_CASE(a_disk_that_fills) {
  const ProgramRun run = bench_under(R"(ulimit -f 16; trap '' XFSZ; exec "$@")", "5");
  BOOST_TEST((run.status == 1 && contains(run.errors, "cannot write: File too large")), run.errors);
  check_untouched();
  BOOST_TEST(file_count() == 3);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
