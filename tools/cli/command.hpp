#pragma once
// The commands of `servelab`. Each is one file that defines its maker; program.cpp lists them.

#include <functional>
#include <memory>

#include <serve/study/any_engine.hpp>

#include "src/support/flags.hpp"

namespace serve {
class Catalogue;
}

namespace serve::detail {

class Command {
 public:
  virtual ~Command() = default;

  /// Binds flags to the command's members.
  virtual void declare(Flags& flags) = 0;
  /// Results go to standard output; a failure is an exception.
  virtual void run() = 0;
};

/// Finds the engines of named policies, or throws InputError.
using EngineFinder = std::function<EngineMaker(const PolicyNames&)>;

std::unique_ptr<Command> bench_command(const PolicyNames& defaults, EngineFinder find_engine);
std::unique_ptr<Command> serve_command(const PolicyNames& defaults, EngineFinder find_engine);
std::unique_ptr<Command> study_command(const Catalogue& policies);
std::unique_ptr<Command> reproduce_command(const Catalogue& policies);
std::unique_ptr<Command> compare_command(const Catalogue& policies);
std::unique_ptr<Command> eval_command(const Catalogue& policies);
std::unique_ptr<Command> generate_command(const Catalogue& policies);
std::unique_ptr<Command> score_command(const Catalogue& policies);
std::unique_ptr<Command> tokenize_command(const Catalogue& policies);
std::unique_ptr<Command> calibrate_command(const Catalogue& policies);
std::unique_ptr<Command> list_command(const Catalogue& policies);
std::unique_ptr<Command> weight_cache_command(const Catalogue& policies);
std::unique_ptr<Command> new_command(const Catalogue& policies);

}  // namespace serve::detail
