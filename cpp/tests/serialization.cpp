// Serializes layouts on one instruction set and searches them on the others, and fuzzes the
// deserializer. Run it under the sanitizers. The argument is the number of mutations of each
// layout.
#include "layout/serialization.h"

#include "layout/layout_data.h"
#include "plan/test_hooks.h"
#include "tests/search_checks.h"

using namespace exactknn;
using namespace exactknn::test;

namespace {

using Parts = std::vector<std::string>;

// The serialized layout of the first three quarters of the rows, with the codes of `row_count`
// rows.
Parts create_parts(const Problem<float>& problem, const Kernels& kernels, bool encodes_all_axes,
                   size_t row_count) {
  const Matrix<float>& vectors = problem.vectors;
  void* matrix = const_cast<float*>(vectors.values.data());  // Storing in place writes nothing.
  auto codes = std::make_unique<Codes>(vectors.view(), problem.measure, vectors.rows, kernels);
  Items items = problem.items();
  items.vectors.rows -= vectors.rows / 4;
  items.codes = codes.get();
  codes->store(items.vectors, matrix, 0);
  TestHooks hooks{.layout = {true, true, encodes_all_axes}};
  const std::unique_ptr<Layout> layout = build_layout(items, {{}, 1, &kernels, {}, &hooks});
  if (auto tail_codes = layout->create_tail_codes(*codes)) codes = std::move(tail_codes);
  codes->store(vectors.view(layout->rows(), row_count - layout->rows()), matrix, layout->rows());
  Parts parts;
  for (const SharedBytes& part : serialize_layout(*layout, *codes, row_count))
    parts.emplace_back(part.bytes.begin(), part.bytes.end());
  return parts;
}

// Each part gets an allocation of exactly its size, so that AddressSanitizer sees any overrun. Only
// the result can keep it alive.
std::optional<DeserializedLayout> deserialize_copy(const Parts& parts, const Items& items,
                                                   const Kernels& kernels, size_t capacity) {
  constexpr std::align_val_t kAlignment{kCacheLine};
  std::vector<SharedBytes> copies;
  for (const std::string& part : parts) {
    const std::shared_ptr<char> copy(static_cast<char*>(operator new(part.size(), kAlignment)),
                                     [](char* data) { operator delete(data, kAlignment); });
    std::ranges::copy(part, copy.get());
    copies.push_back({{copy.get(), part.size()}, copy});
  }
  return deserialize_layout({items, 2, kernels, {}}, copies, capacity);
}

Items attach_layout(Items items, const DeserializedLayout& restored) {
  items.codes = restored.codes.get();
  items.layout = restored.layout.get();
  return items;
}

// Each instruction set reads the parts of the previous one, and adds the last rows to their codes.
void check_round_trips(const Problem<float>& problem, bool encodes_all_axes) {
  const std::vector<std::string_view> sets = list_instruction_sets();
  const size_t rows = problem.vectors.rows;
  for (size_t i = 0; i < sets.size(); ++i) {
    const std::string_view writer_set = sets[i], reader_set = sets[(i + 1) % sets.size()];
    const std::string label = concatenate(writer_set, " to ", reader_set, " ",
                                          get_name(problem.measure), " dim=", problem.vectors.dim);
    const Kernels& kernels = get_kernels(reader_set);
    Items saved_items = problem.items();
    const size_t saved_rows = saved_items.vectors.rows = i % 2 ? rows : rows - 10;
    const Parts parts =
        create_parts(problem, get_kernels(writer_set), encodes_all_axes, saved_rows);
    const DeserializedLayout restored = deserialize_copy(parts, saved_items, kernels, rows).value();
    const SerializedParts again = serialize_layout(*restored.layout, *restored.codes, saved_rows);
    for (size_t part = 0; part < parts.size(); ++part)
      expect(std::ranges::equal(again[part].bytes, parts[part]), label + ": the bytes changed");
    const LayoutData& layout = restored.layout->data();
    expect(layout.levels.empty() || layout.axis_fit.row_count == layout.order.size(),
           label + ": axis_fit was not restored, so the axes could not be reused");
    if (saved_rows < rows) {
      restored.codes->store(problem.vectors.view(saved_rows),
                            const_cast<float*>(problem.vectors.values.data()), saved_rows);
    }
    TestHooks hooks{{.row_order = RowOrder::kLayout, .layout_source = RowSourceKind::kTree}};
    hooks.plan.screen = problem.vectors.dim > kMaxUnrotatedDim
                            ? (i % 2 ? ScreenId::kLevels4 : ScreenId::kLevels8)
                            : ScreenId::kFloat32;
    problem.check_all(attach_layout(problem.items(), restored), {{}, 2, &kernels, {}, &hooks},
                      label);
  }
}

std::string get_error(const Parts& parts, const Items& items) {
  try {
    return deserialize_copy(parts, items, get_kernels(), items.vectors.rows) ? "none" : "ignored";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

void check_invalid_parts(const Problem<float>& problem) {
  const Items items = problem.items();
  const Parts parts = create_parts(problem, get_kernels(), false, items.vectors.rows);
  const auto expect_error = [&](const char* expected, const std::function<void(Parts&)>& alter) {
    Parts altered = parts;
    alter(altered);
    const std::string error = get_error(altered, items);
    expect(error.find(expected) != error.npos, "got '" + error + "', expected '" + expected + "'");
  };
  const auto replace_text = [](const char* from, const char* to) {
    return [=](Parts& altered) { altered[0].replace(altered[0].find(from), strlen(from), to); };
  };
  expect_error("none", [](Parts&) {});
  expect_error("ignored", [](Parts& altered) { altered.clear(); });
  expect_error("ignored", replace_text("layout ", "layout 9"));
  expect_error("ignored", replace_text("nibble", "nibble2"));
  expect_error("parts.size (3)", [](Parts& altered) { altered.pop_back(); });
  expect_error("1 unused bytes", [](Parts& altered) { altered[kDescriptionPart] += '\0'; });
  expect_error("codes.first needs 8", [](Parts& altered) { altered[kDescriptionPart].pop_back(); });
  expect_error("levels.size", [](Parts& altered) { altered[kLevelsPart].pop_back(); });
  expect_error("coarse.size", [](Parts& altered) { altered[kCoarsePart].pop_back(); });
  expect_error("fine.size", [](Parts& altered) { altered[kFinePart].pop_back(); });

  const DeserializedLayout restored =
      deserialize_copy(parts, items, get_kernels(), items.vectors.rows).value();
  const std::vector<uint32_t>& order = restored.layout->data().order;
  const size_t order_offset = parts[kDescriptionPart].find(
      std::string_view(reinterpret_cast<const char*>(order.data()), 4 * order.size()));
  for (const uint32_t row : {order[1], static_cast<uint32_t>(order.size())}) {
    expect_error("out of range or repeated",
                 [&](Parts& altered) { std::memcpy(&altered[0][order_offset], &row, 4); });
  }
  Items fewer_items = items;
  --fewer_items.vectors.rows;
  expect(get_error(parts, fewer_items).starts_with("rows ("), "the row count is not checked");
}

// The offsets in the description of the 64-bit values that look like sizes.
std::vector<size_t> find_size_offsets(const std::string& description) {
  std::vector<size_t> offsets;
  for (size_t offset = description.find('\n') + 1; offset + 8 <= description.size(); offset += 4) {
    uint64_t value;
    std::memcpy(&value, &description[offset], 8);
    if (value > 0 && value <= UINT32_MAX) offsets.push_back(offset);
  }
  return offsets;
}

void mutate_parts(Parts& parts, std::span<const size_t> size_offsets, std::mt19937_64& generator) {
  const auto draw = [&](size_t count) { return static_cast<size_t>(generator() % count); };
  const size_t kind = draw(8);
  if (kind < 3) {
    char* field = &parts[kDescriptionPart][size_offsets[draw(size_offsets.size())]];
    uint64_t value;
    std::memcpy(&value, field, 8);
    const uint64_t values[] = {0,          1,          value - 1, value + 1,
                               value - 16, value + 64, draw(400), ~0ull};
    std::memcpy(field, &values[draw(std::size(values))], 8);
    return;
  }
  std::string& part = parts[draw(2) ? size_t{kDescriptionPart} : draw(parts.size())];
  if (kind == 3 || part.empty()) return part.resize(draw(part.size() + 64));
  // A run of zeros, NaNs, infinities, huge values or random bits, in the alignment of the fields.
  const uint32_t words[] = {0,
                            0xffffffff,
                            0x7f800000,
                            0xff800000,
                            0x7f7fffff,
                            0x7ff00000,
                            static_cast<uint32_t>(generator())};
  const uint32_t word = words[draw(std::size(words))];
  const size_t start = part.size() % 4 + 4 * draw(part.size() / 4);
  const size_t end = std::min(start + (size_t{4} << draw(11)), part.size());
  for (size_t offset = start; offset < end; offset += 4) std::memcpy(&part[offset], &word, 4);
}

// Altered codes may give wrong results, but only ones that name stored items.
void run_searches(const Problem<float>& problem, const Items& items, const Options& options) {
  constexpr size_t kResultCount = 5;
  const auto expect_stored_ids = [&](std::span<const int64_t> ids) {
    for (const int64_t id : ids)
      expect(id == kMissing || std::binary_search(items.ids, items.ids + items.vectors.rows, id),
             "an id is not stored");
  };
  std::vector<int64_t> ids(items.vectors.rows * kResultCount, kMissing);
  std::vector<double> scores(ids.size());
  for (const Vectors& queries : {problem.queries.view(0, 1), problem.queries.view()}) {
    top_k(items, queries, kResultCount, ids.data(), scores.data(), options);
    expect_stored_ids(ids);
  }
  std::vector<std::vector<Match>> matches;
  search_threshold(items, problem.queries.view(0, 2), 0.5, SIZE_MAX, matches, options);
  const int64_t live_rows[] = {0, 9, 300};
  search_neighbors(items, live_rows, kResultCount, ids.data(), scores.data(), options);
  expect_stored_ids(ids);
}

void fuzz_parts(const Problem<float>& problem, bool encodes_all_axes, size_t mutation_count) {
  const Items items = problem.items();
  const Parts parts = create_parts(problem, get_kernels(), encodes_all_axes, items.vectors.rows);
  const std::vector<size_t> size_offsets = find_size_offsets(parts[kDescriptionPart]);
  const std::vector<std::string_view> sets = list_instruction_sets();
  std::mt19937_64 generator(items.vectors.dim);
  size_t accepted_count = 0;
  for (size_t i = 0; i < mutation_count; ++i) {
    Parts mutated = parts;
    mutate_parts(mutated, size_offsets, generator);
    const Kernels& kernels = get_kernels(sets[generator() % sets.size()]);
    std::optional<DeserializedLayout> restored;
    try {
      restored = deserialize_copy(mutated, items, kernels, items.vectors.rows + i % 2 * 100);
    } catch (const std::invalid_argument&) {
      continue;
    }
    if (!restored) continue;
    ++accepted_count;
    TestHooks hooks{{.row_order = RowOrder::kLayout, .layout_source = RowSourceKind::kTree}};
    const ScreenId screens[] = {ScreenId::kLevels4, ScreenId::kLevels8, ScreenId::kInt8};
    hooks.plan.screen = screens[generator() % std::size(screens)];
    run_searches(problem, attach_layout(items, *restored),
                 {{}, 1, &kernels, {}, generator() % 4 ? &hooks : nullptr});
  }
  expect(0 < accepted_count && accepted_count < mutation_count,
         concatenate(accepted_count, " of ", mutation_count, " mutations were accepted"));
}

}  // namespace

int main(int count, char** arguments) {
  const size_t mutation_count = count > 1 ? std::stoul(arguments[1]) : 100;
  // Row 9 cannot be bounded, and row 77 has no score.
  const auto decaying = [](size_t r, size_t j) {
    return r == 9 ? 1e30 : r == 77 ? NAN : std::pow(0.9, j) * draw_normal();
  };
  const auto clusters = [](size_t r, size_t) { return (r % 2 ? 1000 : -1000) + draw_normal(); };
  const auto duplicates = [](size_t r, size_t j) { return std::sin(double(r % 2 * 50 + j + 1)); };
  const Problem<float> problems[] = {{{325, 35, decaying}, {7, 35, decaying}, Measure::kCosine},
                                     {{325, 40, clusters}, {7, 40, clusters}, Measure::kDot},
                                     {{325, 19, duplicates}, {7, 19, decaying}, Measure::kL2},
                                     {{325, 15, decaying}, {7, 15, decaying}, Measure::kL2},
                                     {{325, 3, decaying}, {7, 3, decaying}, Measure::kDot}};
  for (size_t i = 0; const Problem<float>& problem : problems) {
    const bool encodes_all_axes = i++ % 2 == 0;
    check_round_trips(problem, encodes_all_axes);
    fuzz_parts(problem, encodes_all_axes, mutation_count);
  }
  check_invalid_parts(problems[1]);
  std::puts("every deserialized layout is exact, and no mutation is unsafe");
}
