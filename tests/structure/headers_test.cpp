// Every public header compiles alone. A compiler's run for each would spend most of its time on the standard library,
// so headers share a run, in a way that hides no missing #include:
// - each is pasted in with the headers of ours that it includes, in a namespace and with macros of its own;
// - it follows only headers whose standard includes it has too.

#include <algorithm>
#include <set>

#include "src/support/words.hpp"
#include "tests/structure/sources.hpp"

BOOST_AUTO_TEST_SUITE(headers)

using namespace serve::test;

struct Pasted {
  std::string code;
  std::string undefinitions;
  std::set<std::string> ours;
  std::set<std::string> standard;
};

void paste(const std::string& file, const std::string& text, Pasted& pasted) {
  if (!pasted.ours.insert(file).second) return;
  int number = 0;
  const auto mark_place = [&] { pasted.code += "#line " + std::to_string(number + 1) + " \"" + file + "\"\n"; };
  const auto word_after = [](const std::string& line, std::size_t first) {
    return line.substr(first, line.find_first_of(">( ", first) - first);
  };
  mark_place();
  for (const std::string& line : serve::detail::split(text, '\n')) {
    ++number;
    if (line.starts_with("#include <serve/")) {
      const std::string path = word_after(line, line.find('/') + 1);
      const std::string included = path.starts_with("policies/") ? path : "include/serve/" + path;
      paste(included, source_text(included), pasted);
      mark_place();
      continue;
    }
    if (line.starts_with("#include")) pasted.standard.insert(word_after(line, line.find('<') + 1));
    if (line.starts_with("#define ")) pasted.undefinitions += "#undef " + word_after(line, line.find(' ') + 1) + "\n";
    pasted.code += line == "#pragma once" ? "\n" : line + "\n";
  }
}

Pasted pasted_from(const std::string& file, const std::string& text) {
  Pasted pasted;
  paste(file, text, pasted);
  return pasted;
}

/// What the compiler said of those that do not compile alone.
std::string complaints_about(std::vector<Pasted> all) {
  std::ranges::stable_sort(all, {}, [](const Pasted& header) { return header.standard.size(); });
  std::vector<Pasted> runs;
  int count = 0;
  for (const Pasted& header : all) {
    const auto may_follow = [&](const Pasted& run) { return std::ranges::includes(header.standard, run.standard); };
    const auto found = std::ranges::find_if(runs, may_follow);
    Pasted& run = found != runs.end() ? *found : runs.emplace_back();
    run.standard = header.standard;
    run.code += "#define serve serve_" + std::to_string(count++) + "\n" + header.code + "#undef serve\n";
    run.code += header.undefinitions;
  }
  std::string complaints;
  for (const Pasted& run : runs) {
    const ProgramRun compiler = compile(run.code);
    if (compiler.status != 0) complaints += "failed: " + compiler.errors;
  }
  return complaints;
}

BOOST_AUTO_TEST_CASE(every_public_header_compiles_alone) {
  std::vector<Pasted> all;
  for (const char* folder : {"include", "policies"}) {
    for (const std::string& file : files_below(folder, ".hpp")) {
      all.push_back(pasted_from(file, source_text(file)));
    }
  }
  BOOST_TEST(complaints_about(all) == "");
}

BOOST_AUTO_TEST_CASE(a_header_cannot_lean_on_one_that_shares_its_run) {
  const std::string complaints = complaints_about({
      pasted_from("whole.hpp", "#include <cstdint>\n#include <serve/quant/floats.hpp>\nnamespace serve { Float16 a; }"),
      pasted_from("no_type.hpp", "#include <cstdint>\n#include <cstring>\nnamespace serve { Float16 b; }"),
      pasted_from("no_macro.hpp", "#include <cstdint>\n#include <cstring>\nSERVE_HOST_DEVICE void c();"),
      pasted_from("no_standard.hpp", "#include <cstddef>\n#include <cfloat>\n#include <climits>\nstd::int8_t d;"),
  });
  for (const char* place : {"no_type.hpp:3", "no_macro.hpp:3", "no_standard.hpp:4"}) {
    BOOST_TEST(contains(complaints, place));
  }
  BOOST_TEST(complaints.find("whole.hpp") == std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()
