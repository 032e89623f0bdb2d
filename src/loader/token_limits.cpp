#include <algorithm>
#include <set>

#include "src/loader/fields.hpp"
#include "src/loader/model_files.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

namespace fs = std::filesystem;

/// What the tokenizer's files say. Ids are doubles, which hold whatever number a file may have.
struct Findings {
  std::string end_text;  ///< The token that tokenizer_config.json calls the end.
  std::optional<double> end_id;
  double largest_id = -1;
  bool has_vocabulary = false;

  void note(const std::string& text, double id) {
    largest_id = std::max(largest_id, id);
    if (!end_text.empty() && text == end_text) end_id = id;
  }
};

/// Walks tokenizer.json and keeps nothing: as a tree, Qwen's takes a hundred megabytes.
class TokenizerScan final : public JsonEvents {
 public:
  explicit TokenizerScan(Findings& findings) : findings_(findings) {}

  bool start_object(std::size_t /*size*/) override { return descend(); }
  bool start_array(std::size_t /*size*/) override { return descend(); }
  bool end_array() override { return ascend(); }
  bool end_object() override {
    if (in_added_token()) findings_.note(added_text_, added_id_);
    return ascend();
  }
  bool key(std::string& name) override {
    path_.back() = name;
    return true;
  }
  bool number_unsigned(std::uint64_t number) override {
    if (in_added_token() && path_[2] == "id") added_id_ = static_cast<double>(number);
    if (path_.size() == 3 && path_[0] == "model" && path_[1] == "vocab") {
      findings_.has_vocabulary = true;
      findings_.note(path_[2], static_cast<double>(number));
    }
    return true;
  }
  bool string(std::string& text) override {
    if (in_added_token() && path_[2] == "content") added_text_ = text;
    return true;
  }

 private:
  bool in_added_token() const { return path_.size() == 3 && path_[0] == "added_tokens"; }
  bool descend() {
    path_.emplace_back();
    return path_.size() <= max_json_depth;
  }
  bool ascend() {
    path_.pop_back();
    return true;
  }

  Findings& findings_;
  std::vector<std::string> path_;  ///< The key at each level; empty in an array.
  std::string added_text_;
  double added_id_ = -1;
};

void scan_tokenizer(const fs::path& file, Findings& findings) {
  constexpr Bytes limit = Bytes{128} << 20;
  const std::string text = read_text(file, limit);
  refuse_lfs_pointer(file, text);
  TokenizerScan scan(findings);
  if (!Json::sax_parse(text, &scan)) parse_json(text, file.string());  // throws, with the place and the cause
}

void scan_tokenizer_config(const fs::path& file, Findings& findings) {
  const Json json = read_object(file);
  const Fields config(json, file.string() + ": ");
  const Json* end = config.find("eos_token");
  const bool described = end != nullptr && end->is_object();
  findings.end_text = described ? config.object("eos_token").text("content") : config.text("eos_token", "");

  // This list can be longer than the one in tokenizer.json.
  const Json* added = config.find("added_tokens_decoder");
  if (added == nullptr) return;
  const Fields tokens = config.object("added_tokens_decoder");
  for (const auto& token : added->items()) {
    const std::optional<double> id = parse_number(token.key());
    if (!id) config.refuse("added_tokens_decoder", "its keys must be token ids");
    findings.note(tokens.object(token.key()).text("content"), *id);
  }
}

void add_end_ids(const Fields& config, std::set<double>& ids) {
  const Json* value = config.find("eos_token_id");
  if (value == nullptr) return;
  for (const Json& id : value->is_array() ? *value : Json::array({*value})) {
    if (!is_whole(id)) config.refuse("eos_token_id", "expected a token id or a list of them");
    ids.insert(id.get<double>());
  }
}

}  // namespace

TokenLimits read_token_limits(const fs::path& folder, int vocabulary) {
  std::error_code ignored;
  const auto present = [&](const char* name) { return fs::exists(fs::symlink_status(folder / name, ignored)); };
  std::set<double> ends;
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!present(name)) continue;
    const Json json = read_object(folder / name);
    const Fields config(json, (folder / name).string() + ": ");
    add_end_ids(config, ends);
    add_end_ids(config.object("text_config"), ends);
  }
  Findings findings;
  if (present("tokenizer_config.json")) scan_tokenizer_config(folder / "tokenizer_config.json", findings);
  if (present("tokenizer.json")) scan_tokenizer(folder / "tokenizer.json", findings);
  if (findings.end_id) ends.insert(*findings.end_id);

  TokenLimits limits{.text_vocabulary = vocabulary};
  if (findings.has_vocabulary && findings.largest_id < vocabulary) {
    limits.text_vocabulary = static_cast<int>(findings.largest_id) + 1;
  }
  for (const double id : ends) {
    if (id >= 0 && id < limits.text_vocabulary) limits.stop_tokens.push_back(static_cast<TokenId>(id));
  }
  return limits;
}

}  // namespace serve::detail
