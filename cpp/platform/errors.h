// Builds error messages that contain values.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

namespace exactknn {

// Concatenates strings and integers.
template <class... Parts>
std::string concatenate(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

// Not inlined, so that a check that passes costs only its comparison.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void throw_error(Parts... message_parts) {
  throw Error(concatenate(message_parts...));
}

}  // namespace exactknn
