#include "src/loader/hub/hub.hpp"

#include <future>
#include <set>

#include "src/loader/checksum.hpp"
#include "tests/hub/mock_server.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* index_name = "model.safetensors.index.json";

/// Answers for org/model as huggingface.co does: small files by a redirect within the host, and weights by one to a
/// store. Its cache is in a scratch folder.
struct MockHub {
  MockReply resolve(const MockRequest& request) const {
    if (request.path.starts_with("/small/")) return file_reply(request, files.at(request.path.substr(7)));
    const std::string prefix = "/org/model/resolve/";
    if (!request.path.starts_with(prefix)) return {.status = 401};
    const std::size_t slash = request.path.find('/', prefix.size());
    const std::string revision = request.path.substr(prefix.size(), slash - prefix.size());
    const std::string name = request.path.substr(slash + 1);
    if (revision != "main" && revision != "refs%2Fpr%2F1" && revision != commit) return {.status = 404};
    if (!files.contains(name) && is_mirror) return {.status = 404};
    if (!files.contains(name)) return {.status = 404, .headers = {{"X-Repo-Commit", commit}}};

    const std::string& content = files.at(name);
    const bool large = name.ends_with(".safetensors");
    MockReply reply = redirect_to(large ? store.url() + "/" + name : "/small/" + name);
    if (is_mirror) reply = file_reply(request, content);
    reply.headers["X-Repo-Commit"] = commit;
    reply.headers[is_mirror ? "ETag" : "X-Linked-ETag"] = '"' + hash_of(name) + '"';
    if (large && !is_mirror) reply.headers["X-Linked-Size"] = std::to_string(content.size());
    return reply;
  }

  std::string hash_of(const std::string& name) const {
    if (name.ends_with(".safetensors")) return detail::sha256(files.at(name));
    return detail::hash_file(ScratchFolder().write("file", files.at(name)), detail::HashKind::git_blob);
  }

  fs::path fetch(const std::string& id = "org/model") const { return detail::fetch_model(id, {}, settings); }
  fs::path fetch_small() const { return detail::fetch_model_without_weights("org/model", {}, settings); }
  fs::path cached(const std::string& id = "org/model") const { return detail::cached_model(id, settings).value_or(""); }

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files{
      {"config.json", "{}"},
      {"tokenizer.json", "[1]"},
      {"chat_template.jinja", "{{ 1 }}"},
      {"README.md", "Not needed"},
      {index_name, R"({"weight_map": {"a": "one.safetensors", "b": "deep/two.safetensors", "c": "one.safetensors"}})"},
      {"one.safetensors", noise(5000, 1)},
      {"deep/two.safetensors", noise(6000, 2)}};
  bool is_mirror = false;  ///< Serves everything itself, and names no commit in a 404.
  std::function<void(const MockRequest&, MockReply&)> alter = [](const MockRequest&, MockReply&) {};
  MockServer store{
      [this](const MockRequest& request) { return file_reply(request, files.at(request.path.substr(1))); }};
  MockServer hub{[this](const MockRequest& request) {
    MockReply reply = resolve(request);
    alter(request, reply);
    return reply;
  }};
  ScratchFolder folder;
  fs::path repository = folder.path() / "hub/models--org--model";
  detail::HubSettings settings{.endpoint = hub.url(), .cache = folder.path() / "hub", .patience = short_patience};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(hub, MockHub)

BOOST_AUTO_TEST_CASE(tells_ids_from_other_text) {
  for (const char* id : {"Qwen/Qwen3.5-4B", "a/b@v1.0", "a/b@refs/pr/1", "a_b/c-d"}) {
    BOOST_TEST(detail::is_hub_id(id), id);
  }
  for (const char* text : {"", "qwen3.5-4b", "/a/b", "a/b/", "a/b/c", "./a", "../a", "a/..", "~/a", "a/b@", "a/b@../c",
                           "a/b@/c", "a--b/c", "a/b c", "a/b?c", "a\\b/c"}) {
    BOOST_TEST(!detail::is_hub_id(text), text);
  }
  BOOST_TEST(refuses([&] { fetch("a/b/c"); }, "not a hub id"));
}

BOOST_AUTO_TEST_CASE(lays_out_the_cache_as_huggingface_hub_does) {
  BOOST_TEST(cached().empty());
  const fs::path snapshot = fetch();
  BOOST_TEST(snapshot == repository / "snapshots" / commit);
  BOOST_TEST(cached() == snapshot);
  for (const auto& [name, content] : files) {
    BOOST_TEST((content_of(snapshot / name) == (name == "README.md" ? "" : content)), name);
  }
  BOOST_TEST(content_of(repository / "refs/main") == commit);
  BOOST_TEST(fs::read_symlink(snapshot / "config.json") == "../../blobs/" + hash_of("config.json"));
  BOOST_TEST(fs::exists(settings.cache / ".locks/models--org--model" / (hash_of("one.safetensors") + ".lock")));
  BOOST_TEST(fs::exists(repository / ".no_exist" / commit / "generation_config.json"));

  hub.take_requests();
  BOOST_TEST(fetch() == snapshot);
  BOOST_TEST(std::ranges::count(hub.take_requests(), "GET", &MockRequest::method) == 0);
}

BOOST_AUTO_TEST_CASE(the_config_comes_alone_and_displaces_no_fuller_copy) {
  const fs::path config = detail::fetch_model_config("org/model", {}, settings);
  BOOST_TEST(content_of(config) == files.at("config.json"));
  for (const MockRequest& request : hub.take_requests()) {
    BOOST_TEST(request.path.ends_with("/config.json"), request.path);
  }
  const fs::path whole = fetch();
  commit = std::string(40, 'b');
  BOOST_TEST(detail::fetch_model_config("org/model", {}, settings) != config);
  BOOST_TEST(cached() == whole);
}

BOOST_AUTO_TEST_CASE(a_mirror_and_a_single_weights_file) {
  is_mirror = true;
  files.erase(index_name);
  BOOST_TEST(refuses([&] { fetch(); }, "has no model.safetensors"));
  files["model.safetensors"] = noise(100);
  BOOST_TEST((content_of(fetch() / "model.safetensors") == noise(100)));
  BOOST_TEST(!cached().empty());
  BOOST_TEST(!fs::exists(repository / ".no_exist"));
}

BOOST_AUTO_TEST_CASE(the_small_files_come_alone) {
  const fs::path snapshot = fetch_small();
  BOOST_TEST(content_of(snapshot / "tokenizer.json") == "[1]");
  BOOST_TEST(store.take_requests().empty());
  BOOST_TEST(cached().empty());
  settings.offline = true;
  BOOST_TEST(fetch_small() == snapshot);
  BOOST_TEST(contains(message_of<detail::HubUnreachable>([&] { fetch(); }), "HF_HUB_OFFLINE"));
}

BOOST_AUTO_TEST_CASE(revisions_are_branches_or_commits) {
  const fs::path snapshot = fetch("org/model@refs/pr/1");
  BOOST_TEST(content_of(repository / "refs/refs/pr/1") == commit);
  BOOST_TEST(cached().empty());
  BOOST_TEST(cached("org/model@" + commit) == snapshot);
  BOOST_TEST(fetch("org/model@" + commit) == snapshot);
  BOOST_TEST(refuses([&] { fetch("org/model@nope"); }, "revision 'nope' (HTTP 404)"));
}

BOOST_AUTO_TEST_CASE(the_old_commit_serves_until_the_new_one_is_whole) {
  const fs::path old_snapshot = fetch();
  store.take_requests();
  commit = std::string(40, 'b');
  files["one.safetensors"] = noise(5000, 3);
  BOOST_TEST(fetch_small() != old_snapshot);
  BOOST_TEST(cached() == old_snapshot);

  const auto interrupt = [](std::string_view what, std::int64_t, std::int64_t) { throw Error(std::string(what)); };
  BOOST_CHECK_THROW(detail::fetch_model("org/model", interrupt, settings), Error);
  BOOST_TEST(cached() == old_snapshot);
  BOOST_TEST(fetch() == repository / "snapshots" / commit);
  BOOST_TEST(cached() == repository / "snapshots" / commit);
  BOOST_TEST(store.take_requests().size() == 1);  // the unchanged shard is shared
}

BOOST_AUTO_TEST_CASE(a_deleted_blob_is_noticed_and_fetched_again) {
  fetch();
  for (const char* name : {"config.json", "tokenizer.json", index_name, "deep/two.safetensors"}) {
    fs::remove(repository / "blobs" / hash_of(name));
    BOOST_TEST(cached().empty());
    BOOST_TEST((content_of(fetch() / name) == files[name]));
  }
}

BOOST_AUTO_TEST_CASE(a_cached_model_needs_no_hub) {
  const DeadPort dead;
  settings.endpoint = dead.url();
  BOOST_TEST(contains(message_of<detail::HubUnreachable>([&] { fetch(); }), dead.url()));
  settings.endpoint = hub.url();
  const fs::path snapshot = fetch();
  hub.take_requests();

  alter = [](const MockRequest&, MockReply& reply) { reply = {.status = 503}; };
  BOOST_TEST(fetch() == snapshot);
  BOOST_TEST(hub.take_requests().size() == 1);
  settings.offline = true;
  BOOST_TEST(fetch() == snapshot);
  BOOST_TEST(hub.take_requests().empty());
  settings.offline = false;
  settings.endpoint = dead.url();
  BOOST_TEST(fetch() == snapshot);
}

BOOST_AUTO_TEST_CASE(two_at_once_share_the_work) {
  auto other = std::async(std::launch::async, [&] { return fetch(); });
  const fs::path snapshot = fetch();
  BOOST_TEST(other.get() == snapshot);
  BOOST_TEST(store.take_requests().size() == 2);
}

BOOST_AUTO_TEST_CASE(the_token_goes_to_the_hub_and_not_to_its_store) {
  settings.token = "secret";
  fetch();
  const std::vector<MockRequest> to_hub = hub.take_requests();
  BOOST_TEST(std::ranges::count(to_hub, "Bearer secret", &MockRequest::authorization) == std::ssize(to_hub));
  BOOST_TEST(std::ranges::count(store.take_requests(), "", &MockRequest::authorization) == 2);
}

BOOST_AUTO_TEST_CASE(refusals_say_what_to_do) {
  BOOST_TEST(refuses([&] { fetch("org/other"); }, "(HTTP 401); check the name, or set HF_TOKEN"));
  settings.token = "expired";
  BOOST_TEST(refuses([&] { fetch("org/other"); }, "is valid"));
  alter = [](const MockRequest&, MockReply& reply) { reply = {.status = 403}; };
  BOOST_TEST(refuses([&] { fetch(); }, "(HTTP 403); ask for access at " + hub.url() + "/org/model"));
  BOOST_TEST(!fs::exists(settings.cache));
}

BOOST_AUTO_TEST_CASE(names_from_the_index_stay_in_the_cache) {
  const std::string absolute = '"' + (folder.path() / "out").string() + '"';
  for (const char* name : {R"("../../../../out")", R"("a/../../out")", R"("")", R"("a\nb")", "7", absolute.c_str()}) {
    files[index_name] = R"({"weight_map": {"a": )" + std::string(name) + "}}";
    BOOST_TEST(refuses([&] { fetch(); }, "not a plain file name"));
    fs::remove_all(settings.cache);
    BOOST_TEST(fs::is_empty(folder.path()));
  }
}

BOOST_AUTO_TEST_CASE(names_from_the_server_stay_in_the_cache) {
  for (const char* header : {"X-Repo-Commit", "ETag"}) {
    is_mirror = true;
    alter = [&](const MockRequest&, MockReply& reply) { reply.headers[header] = "../../../out"; };
    BOOST_TEST(contains(message_of<Error>([&] { fetch(); }), "gave no valid"));
    fs::remove_all(settings.cache);
    BOOST_TEST(fs::is_empty(folder.path()));
  }
}

BOOST_AUTO_TEST_CASE(a_small_file_is_checked_too) {
  alter = [](const MockRequest& request, MockReply& reply) {
    if (request.path == "/small/tokenizer.json") reply.body = "[2]";
  };
  BOOST_TEST(contains(message_of<Error>([&] { fetch(); }), "tokenizer.json: downloaded twice"));
  BOOST_TEST(cached().empty());
}

BOOST_AUTO_TEST_CASE(files_of_weights_are_chosen_as_in_a_folder) {
  files.erase("one.safetensors");
  files["model.safetensors"] = noise(100);
  BOOST_TEST(!fs::exists(fetch() / "deep"));
  BOOST_TEST(!cached().empty());
  commit = std::string(40, 'b');
  files[index_name] = R"({"weight_map": {"a": "model.safetensors", "mtp.b": "deep/two.safetensors"}})";
  BOOST_TEST(fs::exists(fetch() / "deep/two.safetensors"));
}

// The header is as parse_ratelimit_headers in huggingface_hub 2.8 reads it.
BOOST_AUTO_TEST_CASE(a_rate_limit_is_waited_out_and_told) {
  int refusals = 1;
  std::string limit = R"("resolvers";r=0;t=0)";
  alter = [&](const MockRequest&, MockReply& reply) {
    if (refusals-- > 0) reply = {.status = 429, .headers = {{"RateLimit", limit}}};
  };
  std::set<std::string> told;
  detail::fetch_model_config(
      "org/model", [&](std::string_view what, std::int64_t, std::int64_t) { told.emplace(what); }, settings);
  BOOST_TEST(told.contains("rate limited; waiting 1 s"));
  refusals = 1;
  limit = R"("resolvers";r=0;t=7200)";
  BOOST_TEST(contains(message_of<Error>([&] { fetch(); }), "asks for a wait of 7201 s"));
}

BOOST_AUTO_TEST_CASE(shards_that_the_disk_cannot_hold_together_are_not_begun) {
  const std::string most_of_it = std::to_string(fs::space(folder.path()).available / 4 * 3);
  alter = [&](const MockRequest&, MockReply& reply) {
    if (reply.headers.contains("X-Linked-Size")) reply.headers["X-Linked-Size"] = most_of_it;
  };
  BOOST_TEST(contains(message_of<Error>([&] { fetch(); }), "org/model: needs"));
  BOOST_TEST(store.take_requests().empty());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
