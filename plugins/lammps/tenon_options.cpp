#include "tenon_options.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>

namespace tenon_lammps {
namespace {

using Words = std::vector<std::string>;

// A keyword with its values, which are the words up to the next keyword.
struct Clause {
  std::string keyword;
  Words values;

  [[noreturn]] void throw_expected(const std::string& expected) const {
    std::string given;
    for (const std::string& value : values) given += " " + value;
    throw std::runtime_error(keyword + " takes " + expected + ", but the command has `" + keyword +
                             given + "`. Correct it.");
  }
  bool flag() const {
    if (!values.empty()) throw_expected("no value");
    return true;
  }
  std::string flag_name() const { return flag() ? keyword : ""; }
  std::string word(const std::string& expected) const {
    if (values.size() != 1) throw_expected(expected);
    return values[0];
  }
  std::vector<double> numbers(const std::string& expected = "numbers") const {
    std::vector<double> parsed(values.size());
    for (size_t k = 0; k < parsed.size(); ++k) {
      std::istringstream text(values[k]);
      if (!(text >> parsed[k]) || !text.eof()) throw_expected(expected);
    }
    if (parsed.empty()) throw_expected(expected);
    return parsed;
  }
  double non_negative(const std::string& expected = "one number, 0 or more") const {
    const std::vector<double> parsed = numbers(expected);
    if (parsed.size() != 1 || parsed[0] < 0) throw_expected(expected);
    return parsed[0];
  }
  int64_t steps() const {
    const std::string expected = "one whole number, 0 or more";
    const double value = non_negative(expected);
    if (value != std::floor(value) || value > 1e18) throw_expected(expected);
    return static_cast<int64_t>(value);
  }
  std::string precision() const {
    if (values != Words{"float32"} && values != Words{"float64"})
      throw_expected("float32 or float64");
    return values[0];
  }
};

using Arg = const Clause&;
const std::map<std::string, void (*)(Options&, Arg)> kKeywords = {
    {"precision", [](Options& o, Arg c) { o.precision = c.precision(); }},
    {"tabulate", [](Options& o, Arg c) { o.embedding = c.flag_name(); }},
    {"exact", [](Options& o, Arg c) { o.embedding = c.flag_name(); }},
    {"fparam", [](Options& o, Arg c) { o.fparam = c.numbers(); }},
    {"aparam", [](Options& o, Arg c) { o.aparam = c.numbers(); }},
    {"fparam_from_compute", [](Options& o, Arg c) { o.fparam_from_compute = c.word("one ID"); }},
    {"aparam_from_compute", [](Options& o, Arg c) { o.aparam_from_compute = c.word("one ID"); }},
    {"out_file", [](Options& o, Arg c) { o.out_file = c.word("one file name"); }},
    {"out_freq", [](Options& o, Arg c) { o.out_freq = c.steps(); }},
    {"atomic", [](Options& o, Arg c) { o.atomic = c.flag(); }},
    {"relative", [](Options& o, Arg c) { o.relative = c.non_negative(); }},
    {"relative_v", [](Options& o, Arg c) { o.relative_v = c.non_negative(); }},
};

const std::set<std::string> kNotImplemented = {
    "center_group", "charge_spin", "environment_cutoff", "fparam_from_fix", "include_molecule",
    "spin_norm",    "ttm",         "virtual_len"};

// Parses the keywords in `words` into `options`, and returns the words before the first keyword.
Words parse_keywords(const Words& words, Options& options) {
  for (const std::string& word : words) {
    if (!kNotImplemented.count(word)) continue;
    throw std::runtime_error("DeePMD-kit's keyword " + word + " is not implemented. Remove it, " +
                             "or run this script with DeePMD-kit.");
  }
  const auto is_keyword = [](const std::string& word) { return kKeywords.count(word) > 0; };
  const auto first = std::find_if(words.begin(), words.end(), is_keyword);
  for (auto keyword = first; keyword != words.end();) {
    const auto next = std::find_if(keyword + 1, words.end(), is_keyword);
    const auto set_option = kKeywords.at(*keyword);
    set_option(options, {*keyword, {keyword + 1, next}});
    keyword = next;
  }
  return {words.begin(), first};
}

}  // namespace

Options parse_options(const Words& words) {
  Options options;
  const char* defaults = std::getenv("TENON_LAMMPS_KEYWORDS");
  std::istringstream text(defaults ? defaults : "");
  const Words stray = parse_keywords({std::istream_iterator<std::string>(text), {}}, options);
  if (!stray.empty()) {
    throw std::runtime_error("TENON_LAMMPS_KEYWORDS has " + stray[0] +
                             ", which is not a keyword of pair_style. Remove it.");
  }
  options.models = parse_keywords(words, options);
  if (options.models.empty()) {
    throw std::runtime_error("no model is named. Give one or more files before any keyword.");
  }
  if (!options.fparam.empty() && !options.fparam_from_compute.empty()) {
    throw std::runtime_error("give fparam or fparam_from_compute, not both.");
  }
  if (!options.aparam.empty() && !options.aparam_from_compute.empty()) {
    throw std::runtime_error("give aparam or aparam_from_compute, not both.");
  }
  return options;
}

}  // namespace tenon_lammps
