// A program's arguments: files, and options as --NAME VALUE or --NAME=VALUE.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace example {

struct command_line {
  std::vector<std::string> files;
  std::map<std::string, std::string> options;
  bool valid = true;

  command_line(int argc, char** argv, std::initializer_list<std::string_view> known) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      if (!word.starts_with('-')) {
        files.push_back(word);
        continue;
      }
      const std::size_t equals = word.find('=');
      const std::string name = word.substr(0, equals);
      const bool has_value = equals != std::string::npos || i + 1 < argc;
      valid = valid && has_value && std::ranges::find(known, name) != known.end();
      if (has_value) options[name] = equals != std::string::npos ? word.substr(equals + 1) : argv[++i];
    }
  }

  /// An option's numbers, which commas separate. There are none if it is absent, or if that makes the line invalid.
  std::vector<std::int64_t> numbers(const std::string& name, std::size_t most_numbers, std::int64_t least,
                                    std::int64_t most) {
    std::vector<std::int64_t> values;
    if (!options.contains(name)) return values;
    for (const auto word : std::views::split(std::string_view(options[name]), ',')) {
      std::int64_t& value = values.emplace_back();
      const char* end = word.data() + word.size();
      valid = valid && std::from_chars(word.data(), end, value).ptr == end && value >= least && value <= most;
    }
    valid = valid && !values.empty() && values.size() <= most_numbers;
    return valid ? values : std::vector<std::int64_t>();
  }

  /// An option's word, which must be one of `allowed`; empty if it is absent.
  std::string choice(const std::string& name, std::initializer_list<std::string_view> allowed) {
    if (!options.contains(name)) return {};
    valid = valid && std::ranges::find(allowed, options[name]) != allowed.end();
    return options[name];
  }
};

}  // namespace example
