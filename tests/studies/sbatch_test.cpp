// What Slurm's commands are told, by stand-ins that behave as sbatch(1) and squeue(1) say. slurm.sh has the real ones.
#include "src/support/files.hpp"
#include "tests/studies/study_folder.hpp"

namespace serve::test {

struct MockSlurm : StudyFolder {
  MockSlurm() {
    script("sbatch", R"(echo "$@" >>submitted; echo '7;far')");
    // The job is on the cluster `far`. The controller is silent at the second question, and the job ends at the fourth.
    script("squeue", R"(echo >>asked; [ -f submitted ] || exit 0
      case $* in *--clusters=far*) ;; *) exit 0 ;; esac
      case $(wc -l <asked) in 2) echo 'Socket timed out' >&2; exit 1 ;; 3) echo "$@" ;; esac)");
  }

  void script(const std::string& name, const std::string& text) const {
    permissions(write(name, "#!/bin/sh\n" + text + "\n"), std::filesystem::perms::owner_all);
  }

  ProgramRun submit(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), "--slurm");
    return study("[sweep]\nnum-prompts = [1, 2, 3, 4, 5]", flags,
                 {.environment = {{"PATH", path().string() + ":/usr/bin:/bin"}}, .folder = path()});
  }

  std::string logged(const char* name) const { return detail::read_text(path() / name, 1 << 20); }
};

BOOST_FIXTURE_TEST_SUITE(sbatch, MockSlurm)

BOOST_AUTO_TEST_CASE(the_array_is_awaited_on_its_cluster_with_its_throttle) {
  const ProgramRun run = submit({"--sbatch", "clusters=far", "array=1-4%2"});
  BOOST_TEST(contains(logged("submitted"), "--array=1-4%2 "));
  BOOST_TEST(contains(run.errors, "Socket timed out; still waiting"));
  BOOST_TEST(logged("asked").size() == 4U);
}

BOOST_AUTO_TEST_CASE(an_option_that_would_be_overruled_is_refused) {
  BOOST_TEST(refused(submit({"--sbatch", "job-name=mine"}), "job-name cannot be set"));
  BOOST_TEST(refused(submit({"--sbatch", "array=0-3"}), "shards count from 1"));
  BOOST_TEST(refused(submit({"--tasks", "8", "--sbatch", "array=1-4%2"}), "two numbers of shards"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
