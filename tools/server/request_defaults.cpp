#include "tools/server/request_defaults.hpp"

#include <limits>

#include "src/loader/fields.hpp"
#include "tools/server/api_error.hpp"
#include "tools/server/api_request.hpp"

namespace serve::detail {

RequestDefaults read_generation_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "generation_config.json";
  if (!exists(file)) return {};
  const Json json = read_object(file);
  try {
    const BodyFields config(json);
    if (config.real("frequency_penalty", {-2, 2}).value_or(0) != 0)
      config.refuse("frequency_penalty", "is not supported");
    return {.sampling = read_draw_settings(config, RequestDefaults{}.sampling),
            .chat_max_tokens = config.whole("max_new_tokens", {1, std::numeric_limits<int>::max()}),
            .skip_special_tokens = config.truth("skip_special_tokens").value_or(true)};
  } catch (const ApiError& error) {
    throw InputError(file.string() + ": " + error.what() + "; --generation-config vllm leaves the file aside");
  }
}

}  // namespace serve::detail
