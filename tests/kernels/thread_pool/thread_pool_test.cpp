#include "src/support/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <latch>
#include <numeric>
#include <stdexcept>

#include <boost/test/unit_test.hpp>

using serve::detail::ThreadPool;

// Plain ints are written throughout, so that ThreadSanitizer sees any missing order between tasks, loops and caller.
BOOST_AUTO_TEST_CASE(runs_each_task_once_with_more_threads_than_cores) {
  for (const int threads : {1, 2, 3, 17}) {
    ThreadPool pool(threads);
    for (const int tasks : {0, 1, 2, 3, 16, 17, 1000}) {
      std::vector<int> runs(tasks);
      std::vector<int> by_thread(threads);
      for (int loop = 0; loop < 100; ++loop) {
        pool.for_each(tasks, [&](int task, int thread) {
          ++runs[task];
          ++by_thread.at(thread);
        });
      }
      BOOST_TEST(std::ranges::count(runs, 100) == tasks);
      BOOST_TEST(std::accumulate(by_thread.begin(), by_thread.end(), 0) == 100 * tasks);
    }
  }
}

BOOST_AUTO_TEST_CASE(two_loops_at_once_each_run_every_task_once) {
  ThreadPool pool(3);
  for (const int first_tasks : {0, 1, 7, 100}) {
    for (const int second_tasks : {0, 3, 64}) {
      std::vector<int> first(first_tasks);
      std::vector<int> second(second_tasks);
      pool.for_each_of_both(
          first_tasks, [&](int task, int) { ++first.at(task); }, second_tasks,
          [&](int task, int) { ++second.at(task); });
      BOOST_TEST(first == std::vector(first_tasks, 1));
      BOOST_TEST(second == std::vector(second_tasks, 1));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_loop_sees_what_the_one_before_wrote) {
  ThreadPool pool(4);
  std::vector<int> before(64);
  std::vector<int> after(64);
  for (int loop = 0; loop < 5000; ++loop) {
    pool.for_each(64, [&](int task, int) { after[task] = before[63 - task] + 1; });
    before.swap(after);
  }
  BOOST_TEST(std::ranges::count(before, 5000) == 64);
}

// No task ends until all have begun, which takes every thread.
BOOST_AUTO_TEST_CASE(sleeping_threads_wake_for_work) {
  ThreadPool pool(4);
  for (int loop = 0; loop < 5; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::latch begun(4);
    std::vector<int> threads(4);
    pool.for_each(4, [&](int task, int thread) {
      threads[task] = thread;
      begun.arrive_and_wait();
    });
    std::ranges::sort(threads);
    BOOST_TEST(threads == (std::vector{0, 1, 2, 3}));
  }
}

BOOST_AUTO_TEST_CASE(an_exception_from_any_thread_reaches_the_caller_and_the_pool_goes_on) {
  ThreadPool pool(3);
  for (int thrower = 0; thrower < 3; ++thrower) {
    std::latch begun(3);
    const auto body = [&](int, int thread) {
      begun.arrive_and_wait();
      if (thread == thrower) throw std::range_error("from a task");
    };
    BOOST_CHECK_THROW(pool.for_each(3, body), std::range_error);
    std::vector<int> runs(50);
    pool.for_each(50, [&](int task, int) { ++runs[task]; });
    BOOST_TEST(std::ranges::count(runs, 1) == 50);
  }
}

BOOST_AUTO_TEST_CASE(can_end_at_any_moment) {
  for (int round = 0; round < 200; ++round) {
    std::atomic<int> runs = 0;
    ThreadPool(3).for_each(round % 5, [&](int, int) { ++runs; });
    BOOST_TEST(runs == round % 5);
  }
}
