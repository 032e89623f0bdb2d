#include "tools/study/run/study.hpp"

#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/files.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"
#include "tools/cli/command.hpp"
#include "tools/study/page/report.hpp"
#include "tools/study/table/results.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail {
namespace {

void print_shipped_studies() {
  for (const std::string& name : studies::shipped_study_names()) {
    fmt::print("{:<20} {}\n", name, studies::load_manifest(name).title);
  }
}

void print_parts(const studies::Manifest& manifest) {
  for (const studies::Part& part : manifest.parts) {
    const std::size_t trials = studies::make_plan(part).points.size() * std::max<std::size_t>(1, part.seeds.size());
    fmt::print("{:<20} {:>5} {:<9} {}{}\n", part.name, trials, part.capacity ? "searches" : "runs",
               studies::printable(part.title), part.optional ? " (only with --part)" : "");
  }
}

/// Each part's warnings, finding and verdicts.
void print_findings(const studies::StudyResults& study) {
  constexpr std::size_t most_warnings = 5;
  for (const auto& results : study.parts) {
    const std::vector<std::string>& warnings = results->warnings;
    for (std::size_t i = 0; i < std::min(warnings.size(), most_warnings); ++i) {
      print_notice(warnings[i]);
    }
    if (warnings.size() > most_warnings)
      print_notice(fmt::format("{}: {}; the report has {} more warnings", results->part->name, results->caveats(),
                               warnings.size() - most_warnings));
    std::vector<std::string> lines;
    if (std::string finding = studies::finding_of(*results); !finding.empty()) lines.push_back(std::move(finding));
    for (const studies::Judgement& each : studies::judge_claims(*results)) {
      lines.push_back(fmt::format("{}{}{}: {} against {}; {}", each.claim->text, each.subject.empty() ? "" : ", on ",
                                  each.subject, studies::ours_text(each), studies::published_text(*each.claim),
                                  name_of(each.verdict)));
    }
    if (!lines.empty()) fmt::print("{} ({})\n", results->part->name, studies::printable(results->caveats()));
    for (const std::string& line : lines) {
      fmt::print("  {}\n", trim(studies::printable(line)));
    }
  }
}

using studies::most_shards;

studies::Shard read_shard(const std::string& text) {
  const std::vector<std::string> numbers = split(text, '/');
  if (numbers.size() != 2) throw InputError(fmt::format("'{}' is not of the form I/N, as in 1/8", text));
  const auto count = static_cast<int>(to_whole(numbers[1], {1, most_shards}));
  return {static_cast<int>(to_whole(numbers[0], {1, static_cast<double>(count)})), count};
}

void replace_seeds(studies::Manifest& manifest, int count) {
  for (studies::Part& part : manifest.parts) {
    part.seeds.resize(count);
    std::iota(part.seeds.begin(), part.seeds.end(), 0);
  }
}

void replace_published(studies::Manifest& manifest, const std::string& file) {
  std::vector<studies::PublishedSpec*> tables;
  for (studies::Part& part : manifest.parts) {
    for (studies::PublishedSpec& table : part.published) {
      tables.push_back(&table);
    }
  }
  if (tables.size() != 1) {
    throw InputError(
        fmt::format("--published needs a study with one such table, and {} has {}", manifest.name, tables.size()));
  }
  tables.front()->text = read_text(file, studies::max_published_size);
  tables.front()->start = {file, 1};
}

class Study final : public Command {
 public:
  explicit Study(const Catalogue& policies) : policies_(policies) {}

  void declare(Flags& flags) override {
    flags.add("STUDY", sources_, "NAME|FILE",
              "a shipped study, or a manifest; several get a folder each, and an index");
    flags.add("out", out_, "DIR", "the folder for runs and the report; the same one resumes");
    flags.toggle("all", all_, "every shipped study");
    flags.add("part", parts_, "NAME", "runs only these parts; `all` includes the optional ones");
    flags.toggle("simulated", only_simulated_, "runs only the parts that need no real back end");
    flags.add("with", overrides_, "KEY=VALUE", "a setting for every run, in place of the manifest's");
    flags.add("published", published_, "FILE", "a table in place of the manifest's one table of published values");
    flags.add("seeds", seeds_, {1, studies::max_seeds}, "seeds 0 to N - 1 for every part, in place of the manifest's");
    flags.add("jobs", jobs_, {1, 1000}, "simulated runs at once (the physical cores that may be used)");
    flags.toggle("list", list_, "lists the shipped studies, or the parts of one, and runs nothing");
    declare_cluster(flags);
  }

  void run() override {
    if (sources_.empty() && list_) return print_shipped_studies();
    check_flags();
    slurm_options_.tasks = tasks_.value_or(slurm_options_.array_size.value_or(slurm_options_.tasks));
    if (all_) sources_ = studies::shipped_study_names();
    const std::vector<Job> jobs = read_jobs();
    if (list_) {
      std::ranges::for_each(jobs, print_parts, &Job::manifest);
      return;
    }
    if (out_.empty()) throw InputError("--out is needed: the folder for the runs and the report");
    if (sources_.size() > 1) return run_several(jobs);
    if (slurm_) submit(jobs.front());
    return shard_ ? make_shard(jobs.front(), *shard_) : make_report(jobs.front(), nullptr);
  }

 private:
  struct Job {
    std::string source;
    studies::Manifest manifest;
    studies::StudyOptions options;
  };

  void declare_cluster(Flags& flags) {
    const auto add_action = [&](Flag flag, const std::function<void(const std::string&)>& set) {
      flag.set = set;
      flag.get = [] { return std::vector<std::string>{}; };
      flags.add(std::move(flag));
    };
    flags.begin_group("On several machines");
    add_action({"shard", "I/N", "makes only the I-th of N shares of the runs, from 1, and no report"},
               [this](const std::string& text) { shard_ = read_shard(text); });
    flags.add("merge", merged_, "DIR", "writes the report from the runs in these folders, and makes none");
    flags.toggle("slurm", slurm_, "submits what is missing as a job array, waits for it, and merges");
    flags.add("tasks", tasks_, {1, most_shards}, "shards in the array (16)");
    for (const std::string name : {"partition", "time", "gpus", "cpus-per-task", "mem", "account"}) {
      add_action({name, "TEXT", "for each task, as sbatch takes it"}, [this, name](const std::string& text) {
        slurm_options_.sbatch.push_back(fmt::format("--{}={}", name, text));
      });
    }
    add_action(
        {"sbatch", "OPTION", "any other option of sbatch, without its dashes: exclusive, qos=low", Flag::Kind::list},
        [this](const std::string& text) { slurm_options_.add(text); });
  }

  void check_flags() const {
    if (sources_.empty() != all_) {
      throw InputError(all_ ? "give --all or name studies, not both"
                            : "name a study or a manifest; `study --list` shows the shipped ones");
    }
    if (int{shard_.has_value()} + int{!merged_.empty()} + int{slurm_} > 1) {
      throw InputError("give only one of --shard, --merge and --slurm");
    }
    if (!slurm_ &&
        (!slurm_options_.sbatch.empty() || tasks_ || slurm_options_.array_size || !slurm_options_.throttle.empty())) {
      throw InputError("--tasks and the options for sbatch need --slurm");
    }
    if (tasks_ && slurm_options_.array_size && tasks_ != slurm_options_.array_size) {
      throw InputError(
          "--tasks and --sbatch array= give two numbers of shards; array=%4 only limits how many run at once");
    }
  }

  std::vector<Job> read_jobs() const {
    std::vector<Job> jobs;
    std::set<std::string> names;
    for (const std::string& source : sources_) {
      Job job{source, studies::load_manifest(source), read_options()};
      if (seeds_) replace_seeds(job.manifest, *seeds_);
      if (!published_.empty()) replace_published(job.manifest, published_);
      if (!names.insert(job.manifest.name).second) throw InputError("two studies are named " + job.manifest.name);
      if (sources_.size() > 1) job.options.out /= job.manifest.name;
      if (!all_ || !studies::chosen_parts(job.manifest, job.options).empty()) jobs.push_back(std::move(job));
    }
    return jobs;
  }

  studies::StudyOptions read_options() const {
    studies::StudyOptions options{.out = out_,
                                  .only_simulated = only_simulated_,
                                  .jobs = jobs_.value_or(usable_cores()),
                                  .progress = terminal_progress(),
                                  .notice = print_notice};
    for (const std::string& names : parts_) {
      std::ranges::copy(split(names, ','), std::back_inserter(options.parts));
    }
    const studies::Origin origin{"--with"};
    for (const std::string& text : overrides_) {
      const auto [key, value] = studies::split_assignment(text, origin);
      const studies::Setting setting = studies::make_setting(key, {value}, origin);
      if (!options.overrides.emplace(setting.key, setting).second) origin.refuse(setting.key + " is given twice");
    }
    return options;
  }

  /// What makes a task plan the same runs.
  std::vector<std::string> task_arguments(const Job& job) const {
    std::vector<std::string> arguments{"study", job.source, "--out=" + job.options.out.string()};
    for (const std::string& part : parts_) {
      arguments.push_back("--part=" + part);
    }
    for (const std::string& setting : overrides_) {
      arguments.push_back("--with=" + setting);
    }
    if (seeds_) arguments.push_back(fmt::format("--seeds={}", *seeds_));
    if (!published_.empty()) arguments.push_back("--published=" + published_);
    if (only_simulated_) arguments.emplace_back("--simulated");
    return arguments;
  }

  void submit(const Job& job) const {
    const studies::SlurmArray array(job.options.out, slurm_options_);
    // The queue is asked first: a task that ended between the two questions would otherwise be submitted again.
    if (array.is_queued()) return print_notice(job.manifest.name + ": its array is in the queue already");
    const std::set<int> shards = studies::unfinished_shards(job.manifest, policies_, job.options, slurm_options_.tasks);
    if (shards.empty()) return;
    const std::string id = array.submit(task_arguments(job), shards);
    print_notice(fmt::format("{}: job {} has {} of {} tasks, whose logs are in {}. It goes on if you interrupt this",
                             job.manifest.name, id, shards.size(), slurm_options_.tasks, array.folder().string()));
  }

  studies::StudyRuns runs_of(const Job& job) const {
    if (slurm_) studies::SlurmArray(job.options.out, slurm_options_).wait(print_notice);
    if (!slurm_ && merged_.empty()) return studies::run_study(job.manifest, policies_, job.options);
    std::vector<std::string> folders;
    folders.reserve(merged_.size());
    for (const std::filesystem::path folder : merged_) {
      folders.push_back(sources_.size() > 1 ? folder / job.manifest.name : folder);
    }
    return studies::merge_study(job.manifest, policies_, job.options, folders);
  }

  static std::string tally(const studies::Runner::Counts& counts) {
    return fmt::format("{} runs made, {} reused, {} failed", counts.made, counts.reused, counts.failed);
  }

  static void require_no_failure(const studies::Runner::Counts& counts) {
    std::fflush(stdout);
    if (counts.failed == 0) return;
    throw Error(fmt::format("{} of the runs failed; the same command tries them again", counts.failed));
  }

  void make_shard(const Job& job, studies::Shard shard) const {
    const studies::Runner::Counts counts = studies::run_shard(job.manifest, policies_, job.options, shard);
    fmt::print("Shard {} of {}: {}\n", shard.number, shard.count, tally(counts));
    require_no_failure(counts);
  }

  void make_report(const Job& job, studies::IndexPage* index) const {
    const studies::StudyResults study(runs_of(job));
    const int failed_figures = studies::write_report(study, job.options);
    if (index != nullptr) index->add(study);
    print_findings(study);
    fmt::print("{}. The report is {}\n", tally(study.counts), (job.options.out / "report.html").string());
    if (!merged_.empty() && study.counts.failed > 0) {
      throw Error(fmt::format("{} of the runs are missing; run their shards again", study.counts.failed));
    }
    require_no_failure(study.counts);
    if (failed_figures > 0) throw Error(fmt::format("{} of the figures could not be drawn", failed_figures));
  }

  /// A study that cannot run, as for want of its trace, does not keep the others from it.
  void run_several(const std::vector<Job>& jobs) const {
    studies::IndexPage index(out_);
    std::set<std::string> failed;
    const auto for_each_job = [&](const std::function<void(const Job&)>& work) {
      for (const Job& job : jobs) {
        try {
          if (!failed.contains(job.manifest.name)) work(job);
        } catch (const Error& error) {
          failed.insert(job.manifest.name);
          index.add_failure(job.manifest, error.what());
          print_notice(fmt::format("{}: {}", job.manifest.name, error.what()));
        }
      }
    };
    if (slurm_) for_each_job([&](const Job& job) { submit(job); });
    for_each_job([&](const Job& job) {
      fmt::print("== {}\n", job.manifest.name);
      return shard_ ? make_shard(job, *shard_) : make_report(job, &index);
    });
    if (!shard_) fmt::print("The index is {}\n", index.write().string());
    std::fflush(stdout);
    if (!failed.empty()) throw Error(fmt::format("these studies are not whole: {}", fmt::join(failed, ", ")));
  }

  const Catalogue& policies_;
  std::vector<std::string> sources_;
  std::string out_;
  std::string published_;
  std::vector<std::string> parts_;
  std::vector<std::string> overrides_;
  std::optional<int> seeds_;
  std::optional<int> jobs_;
  bool all_ = false;
  bool only_simulated_ = false;
  bool list_ = false;

  std::optional<studies::Shard> shard_;
  std::vector<std::string> merged_;
  bool slurm_ = false;
  std::optional<int> tasks_;
  studies::SlurmOptions slurm_options_;
};

}  // namespace

std::unique_ptr<Command> study_command(const Catalogue& policies) { return std::make_unique<Study>(policies); }

}  // namespace serve::detail
