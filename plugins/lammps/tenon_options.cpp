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

// A keyword and the words up to the next one.
struct Clause {
  std::string keyword;
  Words values;

  [[noreturn]] void refuse(const std::string& wanted) const {
    std::string given;
    for (const std::string& value : values) given += " " + value;
    throw std::runtime_error(keyword + " takes " + wanted + ", but has `" + keyword + given + "`.");
  }
  bool flag() const {
    if (!values.empty()) refuse("no value");
    return true;
  }
  std::string word(const std::string& wanted) const {
    if (values.size() != 1) refuse(wanted);
    return values[0];
  }
  std::vector<double> numbers(const std::string& wanted = "numbers") const {
    std::vector<double> all(values.size());
    for (size_t k = 0; k < all.size(); ++k) {
      std::istringstream text(values[k]);
      if (!(text >> all[k]) || !text.eof()) refuse(wanted);
    }
    if (all.empty()) refuse(wanted);
    return all;
  }
  double level(const std::string& wanted = "one number, 0 or more") const {
    const std::vector<double> all = numbers(wanted);
    if (all.size() != 1 || all[0] < 0) refuse(wanted);
    return all[0];
  }
  int64_t steps() const {
    const std::string wanted = "one whole number, 0 or more";
    const double value = level(wanted);
    if (value != std::floor(value) || value > 1e18) refuse(wanted);
    return static_cast<int64_t>(value);
  }
  std::string precision() const {
    if (values != Words{"float32"} && values != Words{"float64"}) refuse("float32 or float64");
    return values[0];
  }
};

using C = const Clause&;
const std::map<std::string, void (*)(Options&, C)> kKeywords = {
    {"precision", [](Options& o, C c) { o.precision = c.precision(); }},
    {"tabulate", [](Options& o, C c) { o.tabulate = c.flag(); }},
    {"fparam", [](Options& o, C c) { o.fparam = c.numbers(); }},
    {"aparam", [](Options& o, C c) { o.aparam = c.numbers(); }},
    {"fparam_from_compute", [](Options& o, C c) { o.fparam_from_compute = c.word("one ID"); }},
    {"aparam_from_compute", [](Options& o, C c) { o.aparam_from_compute = c.word("one ID"); }},
    {"out_file", [](Options& o, C c) { o.out_file = c.word("one file name"); }},
    {"out_freq", [](Options& o, C c) { o.out_freq = c.steps(); }},
    {"atomic", [](Options& o, C c) { o.atomic = c.flag(); }},
    {"relative", [](Options& o, C c) { o.relative = c.level(); }},
    {"relative_v", [](Options& o, C c) { o.relative_v = c.level(); }},
};

const std::set<std::string> kNotImplemented = {
    "center_group", "charge_spin", "environment_cutoff", "fparam_from_fix", "include_molecule",
    "spin_norm",    "ttm",         "virtual_len"};

// Sets the keywords among `words`, and returns the words before them.
Words take_keywords(const Words& words, Options& options) {
  for (const std::string& word : words) {
    if (!kNotImplemented.count(word)) continue;
    throw std::runtime_error("DeePMD-kit's keyword " + word + " is not implemented. Remove it, " +
                             "or run this script with DeePMD-kit.");
  }
  const auto is_keyword = [](const std::string& word) { return kKeywords.count(word) > 0; };
  const auto first = std::find_if(words.begin(), words.end(), is_keyword);
  for (auto at = first; at != words.end();) {
    const auto next = std::find_if(at + 1, words.end(), is_keyword);
    kKeywords.at (*at)(options, {*at, {at + 1, next}});
    at = next;
  }
  return {words.begin(), first};
}

}  // namespace

Options parse_options(const Words& words) {
  Options options;
  const char* defaults = std::getenv("TENON_LAMMPS_KEYWORDS");
  std::istringstream text(defaults ? defaults : "");
  const Words stray = take_keywords({std::istream_iterator<std::string>(text), {}}, options);
  if (!stray.empty()) {
    throw std::runtime_error("TENON_LAMMPS_KEYWORDS has " + stray[0] + ", which is no keyword.");
  }
  options.models = take_keywords(words, options);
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
