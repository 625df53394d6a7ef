// Enums whose enumerators have names at run time, for printing and for the Python binding.
#pragma once

#include <string>
#include <string_view>
#include <vector>

// Declares `enum class Enum`. The enumerators must not have explicit values.
#define EXACTKNN_NAMED_ENUM(Enum, ...) \
  enum class Enum { __VA_ARGS__ };     \
  constexpr std::string_view get_enumerator_source(Enum) { return #__VA_ARGS__; }

namespace exactknn {

// The names of all enumerators, indexed by value and in snake case: kTopK becomes "top_k".
template <class Enum>
std::vector<std::string> list_enumerator_names() {
  std::vector<std::string> names(1);
  for (const char letter : get_enumerator_source(Enum{})) {
    std::string& name = names.back();
    if (letter == ',') {
      names.emplace_back();
    } else if (letter >= 'A' && letter <= 'Z') {
      if (!name.empty()) name += '_';
      name += static_cast<char>(letter - 'A' + 'a');
    } else if (letter != ' ' && !name.empty()) {  // An empty name skips the prefix k.
      name += letter;
    }
  }
  return names;
}

template <class Enum>
  requires requires(Enum value) { get_enumerator_source(value); }
std::string get_name(Enum value) {
  return list_enumerator_names<Enum>().at(static_cast<size_t>(value));
}

}  // namespace exactknn
