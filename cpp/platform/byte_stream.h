// Writes and reads sequences of plain values, in this machine's byte order and without padding.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "platform/errors.h"

namespace exactknn {

class ByteWriter {
 public:
  template <class T>
  void write_array(const T* values, size_t count) {
    static_assert(std::is_arithmetic_v<T>);
    const char* data = reinterpret_cast<const char*>(values);
    bytes.insert(bytes.end(), data, data + count * sizeof(T));
  }

  // Writes the values, but not their count.
  template <class T>
  void write_vector(const std::vector<T>& values) {
    write_array(values.data(), values.size());
  }

  void write_size(uint64_t value) { write_array(&value, 1); }
  void write_double(double value) { write_array(&value, 1); }

  std::vector<char> bytes;
};

// Reads untrusted bytes. Each method throws std::invalid_argument, which names the field `name`, if
// the bytes end early or the value is out of range.
class ByteReader {
 public:
  explicit ByteReader(std::span<const char> bytes) : bytes_(bytes) {}

  size_t remaining_size() const { return bytes_.size(); }

  // Call it before allocating memory for a field, so that a damaged size cannot exhaust memory.
  void require_bytes(const char* name, size_t size) const {
    if (size > bytes_.size())
      throw_error(name, " needs ", size, " bytes, but only ", bytes_.size(), " remain");
  }

  template <class T>
  void read_array(const char* name, T* values, size_t count) {
    static_assert(std::is_arithmetic_v<T>);
    require_bytes(name, count * sizeof(T));
    if (count > 0) std::memcpy(values, bytes_.data(), count * sizeof(T));
    bytes_ = bytes_.subspan(count * sizeof(T));
  }

  template <class T>
  std::vector<T> read_vector(const char* name, size_t count) {
    require_bytes(name, count * sizeof(T));
    std::vector<T> values(count);
    read_array(name, values.data(), count);
    return values;
  }

  size_t read_size(const char* name, size_t min, size_t max) {
    uint64_t value;
    read_array(name, &value, 1);
    if (value < min || value > max)
      throw_error(name, " (", value, ") must be from ", min, " to ", max);
    return static_cast<size_t>(value);
  }

  // NaN is out of every range.
  double read_double(const char* name, double min, double max) {
    double value;
    read_array(name, &value, 1);
    if (!(min <= value && value <= max)) throw_error(name, " is out of range");
    return value;
  }

 private:
  std::span<const char> bytes_;
};

}  // namespace exactknn
