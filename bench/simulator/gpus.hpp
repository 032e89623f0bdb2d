#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tools/calibrate/operator_fit.hpp"

namespace serve::gpus {

/// By name, each under the lean engine. `operators` has a folder of tables for each.
std::map<std::string, detail::OperatorFit> fit_all(const std::filesystem::path& operators);

/// Gives a GPU that has no tables those constants of a like one's which its own measurements say nothing of.
void borrow_unmeasured(const DeviceProfile& like, DeviceProfile& profile);

}  // namespace serve::gpus
