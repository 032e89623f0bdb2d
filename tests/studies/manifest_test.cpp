#include "tools/study/plan/manifest.hpp"

#include "src/results/settings.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tests/studies/study_folder.hpp"
#include "tools/study/plan/plan.hpp"

BOOST_AUTO_TEST_SUITE(manifest)

using namespace serve::detail::studies;
using serve::test::refused;
using serve::test::refuses;
using Folder = serve::test::StudyFolder;
using Texts = std::vector<std::string>;
constexpr boost::test_tools::per_element each;

Plan plan_of(const Folder& folder, const std::string& body) {
  return make_plan(load_manifest(folder.manifest(body)).parts.at(0));
}

Texts labels_of(const Plan& plan) {
  Texts labels(plan.points.size());
  std::ranges::transform(plan.points, labels.begin(), &Point::label);
  return labels;
}

BOOST_AUTO_TEST_CASE(axes_cross_in_the_order_of_the_file) {
  const Plan plan = plan_of(Folder{}, R"([Settings]
Input_Len = 7
vllm-v1.chunk = 64
[sweep]
system = [{ name = "Ours", input-len = 9 }, { scheduler = "Static_Batch" }]
request-rate = [2, inf])");
  BOOST_TEST(labels_of(plan) == (Texts{"Ours, request-rate 2", "Ours, request-rate inf", "Static_Batch, request-rate 2",
                                       "Static_Batch, request-rate inf"}),
             each);
  const auto ours = bench_settings(plan.points[0].settings);
  const auto other = bench_settings(plan.points[2].settings);
  BOOST_TEST((ours.workload.input_len == 9 && other.workload.input_len == 7));
  BOOST_TEST(ours.engine.options.backend == "sim");
  BOOST_TEST(ours.engine.options.settings.at("vllm-v1.chunk") == "64");
  BOOST_TEST(other.engine.options.settings.empty());
}

BOOST_AUTO_TEST_CASE(a_mistake_gets_its_line_and_cause_before_anything_is_written) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"titel = 'x'", "2: unknown key 'titel'; did you mean 'title'?"},
      {"num-prompts = 3", "2: num-prompts goes under [settings] or [sweep]"},
      {"[settings]\ninput-lem = 3", "3: unknown flag 'input-lem'; did you mean 'input-len'?"},
      {"[settings]\ninput-len = [1, 2]", "3: input-len takes one value; several go under [sweep]"},
      {"[settings]\ninput-len = 1\nrandom-input-len = 2", "4: input-len is given twice"},
      {"[settings]\nseeds = 3", "3: seeds goes above [settings]"},
      {"[settings]\nbackend = 'gpu'", "3: unknown back end 'gpu'"},
      {"[settings]\nmodel = 'qwen3.5-5b'", "3: unknown model"},
      {"[settings]\ndevice = 'h10'", "3: unknown device"},
      {"[settings]\ntrace = 'absent.csv'", "3: absent.csv: no such file"},
      {"[settings]\ntrace = '-'", "3: a study reads its trace once for each run"},
      {"[settings]\ntrace = 'study.toml'", "3: /"},
      {"[settings]\nvllm-v1.chank = 3", "3: unknown parameter 'vllm-v1.chank'"},
      {"[settings]\nvlm.chunk = 3", "3: no run has the policy vlm"},
      {"[settings]\ntrace-end = 3", "3: no run reads this: --trace-end needs --trace"},
      {"[sweep]\nscheduler = [\n'vllm-v1',\n'vlm-v1']", "5: unknown scheduler 'vlm-v1'"},
      {"[sweep]\nmax-num-seqs = [1, 0]", "3: max-num-seqs: 0 is below the least value"},
      {"[sweep]\nrequest-rate = [1, 1.0]", "3: request-rate has 1 twice"},
      {"[sweep]\nrequest-rate = []", "3: request-rate has no values"},
      {"[sweep]\nseed = [1, 2]", "3: seeds are not swept"},
      {"[sweep]\nquant = ['int4']\nsystem = [{ quant = 'int8' }]", "4: quant is swept already"},
      {"[[sweep.model]]\nquant = 'int4'", "2: model is a column already"},
      {"seeds = 1001", "2: seeds must be at most 1000"},
      {"seeds = 1000\n[sweep]\ninput-len = [1,2,3,4,5,6,7,8,9,10,11]\noutput-len = [1,2,3,4,5,6,7,8,9,10]",
       "1: 110000 runs; the limit is 100000"},
      {"[[figure]]\nx = 'seed'", "2: [figure] needs the key y"},
      {"[[figure]]\ny = 'steps'\nkind = 'bar'", "4: unknown kind 'bar'; did you mean 'bars'?"},
      {"[[figure]]\ny = 'steps'\nname = '../x'", "4: a name is 1 to 64 letters"},
      {"[columns]\na = 'max(time in token)'", "3: unknown table 'token'"},
      {"text = '''\none\ntwo {1 +}\nthree'''", "4: expected a name or a value"},
      {"[sweep]\nrequest-rate = [1]\n[capacity]\nmeets = 'true'", "4: the search varies request-rate"},
      {"[[part]]\nname = 'a'\n[[part]]\nname = 'A'", "4: another part is named a"},
      {"[[part]]\nname = 'a'\n[sweep]\nquant = ['int4']", "4: in a study with parts, sweep belongs to one"},
      {"[[published]]\ndata = '''\na,b\n1,2\n3,x\n'''\nmeasures = { steps = 'b' }", "6: "},
      {"[settings", "2: "},
  };
  const Folder folder;
  for (const auto& [body, message] : mistakes) {
    BOOST_TEST(refused(folder.study(body), "study.toml:" + message));
    BOOST_TEST(!exists(folder.out()));
  }
  BOOST_TEST(refuses([&] { load_manifest(folder.write("a.toml", "title = 'x'")); }, "must begin with `version = 1`"));
  BOOST_TEST(refuses([&] { load_manifest(folder.write("a.toml", "version = 2\nnew = 1")); }, "needs a newer ServeLab"));
  BOOST_TEST(refuses([] { load_manifest("inference-wal"); }, "did you mean 'inference-wall'?"));
}

constexpr const char* compared = R"([sweep]
request-rate = [2, 4]
[[published]]
file = "rates.csv"
where = "cold == 0"
fitted = "rate == inf"
settings = { request-rate = "rate" }
measures = { output_throughput = "tok_per_s" })";

BOOST_AUTO_TEST_CASE(a_published_table_reads_the_same_however_it_was_saved) {
  const std::string title = "\xef\xbb\xbfTable 1, rates\r\n\r\n";
  const Texts spellings{
      "rate,cold,tok_per_s\n1,1,5\n4,0,482.5\n8,0,\ninf,0,1092.25\n",
      title + "Note;Tok per s;COLD;Rate\r\na;5;1;1\r\n;;;\r\n\"b;\r\n\"\"c\";482,5;0;4\r\n;n/a;0;8\r\n;1.092,25;0;Inf",
      "# rates\rrate\tcold\ttok_per_s\r4.0\t0\t4.825e2\rrate\tcold\ttok_per_s\r∞\t0\t1,092.25\r",
      "rate,cold,tok_per_s\nreq/s,-,[tokens/s]\n4,0,482.5\ninf,0,1092.25\n",
      "note,rate,cold,tok_per_s\n# a remark\n// best,4,0,482.5\n# 2,inf,0,1092.25\n",
      "# rate,cold,tok_per_s\n4,0,482.5\ninf,0,1092.25\n",
      "# rate, cold, tok_per_s\nrate;cold;tok_per_s\n4;0;482.5\ninf;0;1092.25\n",
      "rate,cold,tok_per_s\n# 2,0,9\n4,0,482.5\ninf,0,1092.25\n",
      "| rate | cold | tok_per_s |\n| --- | --- | --- |\n| 4 | 0 | 482.5 |\n| inf | FALSE | 1 092.25 |\n",
  };
  const Folder folder;
  for (const std::string& text : spellings) {
    BOOST_TEST_INFO_SCOPE(text);
    folder.write("rates.csv", text);
    const Plan plan = plan_of(folder, compared);
    BOOST_TEST(labels_of(plan) == (Texts{"request-rate 2", "request-rate 4", "request-rate inf"}), each);
    BOOST_REQUIRE(plan.published.size() == 2);
    BOOST_TEST((plan.published[0].point == 1 && plan.published[0].value == 482.5 && !plan.published[0].fitted));
    BOOST_TEST((plan.published[1].point == 2 && plan.published[1].value == 1092.25 && plan.published[1].fitted));
  }
}

BOOST_AUTO_TEST_CASE(a_mistake_in_a_published_table_gets_its_line) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"Title\nrate,cold,tok_s\n", "rates.csv:2: unknown column 'tok_per_s'; did you mean 'tok_s'?"},
      {"rate,cold,tok_per_s\n4,0,fast\n", "'fast' is not a number"},
      {"rate,cold,tok_per_s\n\n,0,5\n", "rates.csv:3: rate is empty"},
      {"rate,cold,tok_per_s\n4,0,1,092\n", "rates.csv:2: 4 cells under 3 column names"},
      {"rate;cold;tok_per_s\n4;0;1,092\n", "rates.csv:2: '1,092' has two readings"},
      {"rate,cold,tok_per_s\n4,0,\"5\n", "rates.csv:2: a quote is opened and never closed"},
      {"rate,cold,tok_per_s\n4,1,5\n", "no row meets cold == 0"},
      {"", "rates.csv:1: the table is empty"},
  };
  const Folder folder;
  for (const auto& [text, message] : mistakes) {
    folder.write("rates.csv", text);
    BOOST_TEST(refuses([&] { plan_of(folder, compared); }, message));
  }
  folder.write("rates.csv", "rate,cold,tok_per_s\n4,0,5\n");
  const std::string with_quant = std::string(compared).insert(8, "quant = ['int4', 'int8']\n");
  BOOST_TEST(
      refuses([&] { plan_of(folder, with_quant); }, "rates.csv:2: the row fits both (int4, request-rate 4) and"));
}

BOOST_AUTO_TEST_CASE(every_manifest_in_the_manual_runs) {
  const std::string page = serve::detail::read_text(serve::test::source_path("docs/studies.md"), 1 << 20);
  const std::string opening = "```toml\nversion = 1\n";
  int manifests = 0;
  for (std::size_t at = page.find(opening); at != std::string::npos; at = page.find(opening, at), ++manifests) {
    at += opening.size();
    const std::string manifest = page.substr(at, page.find("```", at) - at);
    // Quality is measured on a model and a text that need no download.
    const std::string model = serve::test::source_path("tests/data/tiny-qwen3.5");
    std::vector<std::string> flags{"--with", "model=" + model, "quality.text=sampled", "quality.window=32"};
    if (manifest.find("quality.") == std::string::npos) flags.clear();
    BOOST_TEST(serve::test::succeeded(Folder{}.study(manifest, flags)));
  }
  BOOST_TEST(manifests == 5);
}

BOOST_AUTO_TEST_SUITE_END()
