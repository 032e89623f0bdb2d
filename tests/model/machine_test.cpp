#include "src/support/machine.hpp"

#include <thread>

#include <fmt/format.h>

#include "tests/support/support.hpp"

namespace serve::test {
namespace {

constexpr Bytes mebibyte = 1 << 20;

/// Eight cores with two threads each, and 1,000 MiB available.
struct FakeMachine : ScratchFolder {
  FakeMachine() {
    write("sys/devices/system/cpu/online", "0-15\n");
    for (int thread = 0; thread < 16; ++thread) {
      write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", thread),
            fmt::format("{},{}\n", thread % 8, thread % 8 + 8));
    }
    write("proc/meminfo", "MemTotal:        8192000 kB\nMemFree:  1 kB\nMemAvailable:    1024000 kB\n");
    allow("0-15");
  }

  void allow(std::string_view processors) const {
    write("proc/self/status", fmt::format("VmSize:\t  102400 kB\nVmHWM:\t    2048 kB\nCpus_allowed:\tffff\n"
                                          "Cpus_allowed_list:\t{}\n",
                                          processors));
  }
  int cores() const { return detail::usable_cores(path()); }
  Bytes mebibytes() const { return detail::available_memory(path()) / mebibyte; }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(machine, FakeMachine)

BOOST_AUTO_TEST_CASE(cores_are_physical_online_and_in_the_mask) {
  BOOST_TEST(cores() == 8);
  allow("0-1,8,12");
  BOOST_TEST(cores() == 3);
  allow("0-127");
  BOOST_TEST(cores() == 8);
}

BOOST_AUTO_TEST_CASE(the_tightest_quota_of_cgroup_v2_binds) {
  write("proc/self/cgroup", "0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  BOOST_TEST(cores() == 8);
  write("sys/fs/cgroup/jobs/cpu.max", "350000 100000\n");
  BOOST_TEST(cores() == 3);
  write("sys/fs/cgroup/jobs/mine/cpu.max", "20000 100000\n");
  BOOST_TEST(cores() == 1);
}

BOOST_AUTO_TEST_CASE(a_container_under_cgroup_v1_has_its_limits_at_the_top) {
  write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n1:name=systemd:/\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", fmt::format("{}\n", 200 * mebibyte));
  BOOST_TEST(cores() == 8);
  BOOST_TEST(mebibytes() == 1000);

  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", fmt::format("{}\n", 300 * mebibyte));
  write("sys/fs/cgroup/memory/memory.stat", fmt::format("inactive_file 1\ntotal_inactive_file {}\n", 50 * mebibyte));
  BOOST_TEST(cores() == 2);
  BOOST_TEST(mebibytes() == 150);
}

BOOST_AUTO_TEST_CASE(file_cache_counts_as_free_under_cgroup_v2) {
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.current", fmt::format("{}\n", 500 * mebibyte));
  BOOST_TEST(mebibytes() == 1000);
  write("sys/fs/cgroup/job/memory.max", fmt::format("{}\n", 512 * mebibyte));
  BOOST_TEST(mebibytes() == 12);
  write("sys/fs/cgroup/job/memory.stat",
        fmt::format("file {}\ninactive_file {}\nactive_file {}\n", 450 * mebibyte, 300 * mebibyte, 100 * mebibyte));
  BOOST_TEST(mebibytes() == 412);
  write("sys/fs/cgroup/job/memory.high", fmt::format("{}\n", 50 * mebibyte));
  BOOST_TEST(mebibytes() == 0);
}

BOOST_AUTO_TEST_CASE(the_limit_on_address_space_binds) {
  write("proc/self/limits", "Max address space         unlimited            unlimited            bytes\n");
  BOOST_TEST(mebibytes() == 1000);
  write("proc/self/limits", fmt::format("Max address space         {}    unlimited    bytes\n", 400 * mebibyte));
  BOOST_TEST(mebibytes() == 300);
}

BOOST_AUTO_TEST_CASE(reads_the_name_and_the_peak) {
  write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 1\nmodel name\t: Example 9000 @ 3.0GHz\n");
  BOOST_TEST(detail::processor_name(path()) == "Example 9000 @ 3.0GHz");
  BOOST_TEST(detail::peak_resident_memory(path()) == 2 * mebibyte);
}

BOOST_AUTO_TEST_CASE(answers_on_this_machine_and_on_one_without_proc) {
  for (const std::filesystem::path& root : {std::filesystem::path("/"), path() / "nothing"}) {
    BOOST_TEST(detail::usable_cores(root) >= 1);
    BOOST_TEST(detail::usable_cores(root) <= static_cast<int>(std::thread::hardware_concurrency()));
    BOOST_TEST(detail::available_memory(root) > mebibyte);
    BOOST_TEST(detail::peak_resident_memory(root) > mebibyte);
    BOOST_TEST(!detail::processor_name(root).empty());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
