// Each write_ function is followed by the read_ function that reverses it.
#include "layout/serialization.h"

#include "layout/builder.h"
#include "platform/byte_stream.h"

namespace exactknn {
namespace {

// Queries are transformed with the centers and axes, and their quantization needs finite results.
// These limits are far above any real center's coordinates, and any unit vector's.
constexpr double kMaxCenterValue = 0x1p50, kMaxAxisValue = 2;

// It starts the description. The constants are listed so that changing one needs no new version.
std::string create_signature(const Quantizer& quantizer, const Metric& metric) {
  return concatenate("exactknn layout ", kSerializationVersion, " ", quantizer.name, " ",
                     metric.name, " ", kBlockRows, " ", kMaxLanes, " ", kMaxUnrotatedDim, " ",
                     Tree::kFanOut, " ", PanelMatrix::kWidth, " ", PanelMatrix::kSegmentLength,
                     "\n");
}

// Checks a part that is used in place. The pointer is not const only because the encoders use the
// same types as the scans.
char* get_part_data(const SharedBytes& part, const char* name, size_t expected_size) {
  if (part.bytes.size() != expected_size)
    throw_error(name, ".size (", part.bytes.size(), ") must be ", expected_size);
  if (expected_size > 0 && reinterpret_cast<uintptr_t>(part.bytes.data()) % kCacheLine != 0)
    throw_error(name, " must be aligned to ", kCacheLine, " bytes");
  return const_cast<char*>(part.bytes.data());
}

template <class T>
void check_magnitudes(const char* name, std::span<const T> values, double limit) {
  if (!std::ranges::all_of(values, [&](T value) { return std::abs(value) <= limit; }))
    throw_error(name, " has a value that is out of range");
}

template <class T>
std::vector<T> read_bounded_vector(ByteReader& reader, const char* name, size_t count,
                                   double limit) {
  std::vector<T> values = reader.read_vector<T>(name, count);
  check_magnitudes<T>(name, values, limit);
  return values;
}

void write_centering(ByteWriter& writer, const Centering& centering) {
  writer.write_double(centering.scale);
  writer.write_double(centering.center_norm);
  writer.write_double(centering.effective_dim);
  writer.write_vector(centering.center);
  writer.write_vector(centering.center32);
  writer.write_vector(centering.axis);
}

Centering read_centering(ByteReader& reader, const BuildContext& context) {
  const size_t dim = context.items.vectors.dim;
  Centering centering({nullptr, Format::kFloat32, 0, dim}, context.metric, context.kernels);
  centering.scale = reader.read_double("scale", 0x1p-250, 0x1p250);
  centering.center_norm = reader.read_double("center_norm", 0, kMaxCenterValue);
  centering.effective_dim = reader.read_double("effective_dim", 0, static_cast<double>(dim));
  centering.center = read_bounded_vector<double>(reader, "center", pad_dim(dim), kMaxCenterValue);
  centering.center32 =
      read_bounded_vector<float>(reader, "center32", pad_dim(dim), kMaxCenterValue);
  centering.axis = read_bounded_vector<float>(reader, "axis", pad_dim(dim), kMaxAxisValue);
  return centering;
}

void write_matrix(ByteWriter& writer, const PanelMatrix& matrix) {
  if (matrix.bytes() > 0) writer.write_array(&matrix.at(0, 0), matrix.bytes() / sizeof(float));
}

PanelMatrix read_matrix(ByteReader& reader, const char* name, size_t rows, size_t columns) {
  reader.require_bytes(name, rows * columns * sizeof(float));
  PanelMatrix matrix(rows, columns);
  if (columns == 0) return matrix;
  const std::span values(&matrix.at(0, 0), matrix.bytes() / sizeof(float));
  reader.read_array(name, values.data(), values.size());
  check_magnitudes<float>(name, values, kMaxAxisValue);
  return matrix;
}

void write_axes(ByteWriter& writer, const Axes& axes) {
  write_centering(writer, axes.centering);
  writer.write_vector(axes.center);
  if (!axes.is_rotated()) return;
  writer.write_size(axes.exact_dim);
  writer.write_size(axes.projection_dim);
  writer.write_size(axes.rotation.columns());
  writer.write_double(axes.error);
  writer.write_vector(axes.exact_axes);
  write_matrix(writer, axes.projection_axes);
  write_matrix(writer, axes.rotation);
}

Axes read_axes(ByteReader& reader, const BuildContext& context) {
  constexpr size_t kMaxProjectionDim = 64;  // The tree's rounding margin assumes it.
  const size_t dim = context.items.vectors.dim;
  Axes axes{
      .kernels = &context.kernels,
      .centering = read_centering(reader, context),
      .center = read_bounded_vector<double>(reader, "axes.center", pad_dim(dim), kMaxCenterValue),
      .exact_axes = {},
      .exact_dim = dim,
      .projection_axes = {dim, 0},
      .rotation = {dim, 0},
      .error = 0,
      .projection_dim = dim};
  if (!axes.is_rotated()) return axes;
  axes.exact_dim = reader.read_size("exact_dim", 0, kMaxExactAxes);
  axes.projection_dim = reader.read_size("projection_dim", axes.exact_dim + 2, kMaxProjectionDim);
  const size_t column_count = reader.read_size("rotation.columns", 1, dim);
  axes.error = reader.read_double("axes.error", 0, 1);
  axes.exact_axes = read_bounded_vector<double>(reader, "exact_axes", axes.exact_dim * pad_dim(dim),
                                                kMaxAxisValue);
  axes.projection_axes = read_matrix(reader, "projection_axes", dim, axes.projected_axis_count());
  axes.rotation = read_matrix(reader, "rotation", dim, column_count);
  return axes;
}

void write_order(ByteWriter& writer, const std::vector<uint32_t>& order) {
  writer.write_size(order.size());
  writer.write_vector(order);
}

std::vector<uint32_t> read_order(ByteReader& reader, const BuildContext& context) {
  const size_t row_count = reader.read_size("layout.rows", 1, context.items.vectors.rows);
  std::vector<uint32_t> order = reader.read_vector<uint32_t>("order", row_count);
  std::vector<bool> is_listed(row_count);
  for (size_t position = 0; position < row_count; ++position) {
    if (position % (1 << 16) == 0) context.progress.poll();
    const uint32_t row = order[position];
    if (row >= row_count || is_listed[row])
      throw_error("order[", position, "] (", row, ") is out of range or repeated");
    is_listed[row] = true;
  }
  return order;
}

void write_duplicates(ByteWriter& writer, const LayoutData& layout) {
  writer.write_size(!layout.duplicates.empty());
  for (const LayoutData::DuplicateBlock& block : layout.duplicates) {
    writer.write_size(block.representative);
    writer.write_array(&block.min_id, 1);
  }
}

void read_duplicates(ByteReader& reader, LayoutData& layout) {
  layout.duplicates.resize(reader.read_size("has_duplicates", 0, 1) * layout.tree.block_count());
  for (LayoutData::DuplicateBlock& block : layout.duplicates) {
    block.representative = static_cast<uint32_t>(reader.read_size("representative", 0, UINT32_MAX));
    if (block.representative != block.kNone && block.representative >= layout.tree_end) {
      throw_error("representative (", block.representative, ") must be below tree_end (",
                  layout.tree_end, ")");
    }
    reader.read_array("min_id", &block.min_id, 1);
  }
}

void write_levels(ByteWriter& writer, const LayoutData& layout) {
  for (const CodeBlocks& level : layout.levels) writer.write_size(level.dim());
}

// The levels divide the columns of the rotation. Their memory is arranged as the builder's is: each
// level in turn, and then the initial terms.
void read_levels(ByteReader& reader, const Quantizer& quantizer, const SharedBytes& part,
                 LayoutData& layout) {
  const size_t block_count = layout.tree.block_count(),
               column_count = layout.axes.rotation.columns();
  std::vector<size_t> widths;
  size_t block_bytes = column_count ? (1 + layout.axes.exact_dim) * kBlockRows * sizeof(float) : 0;
  for (size_t end = 0; end < column_count;) {
    end += widths.emplace_back(reader.read_size("level.dim", 1, column_count - end));
    if (end % kLevelGranularity != 0 && end != layout.axes.dim())
      throw_error("a level boundary (", end, ") must be a multiple of ", kLevelGranularity);
    block_bytes += quantizer.get_block_bytes(widths.back());
  }
  char* next = get_part_data(part, "levels", block_count * block_bytes);
  if (widths.empty()) return;
  for (const size_t width : widths) {
    layout.levels.emplace_back(quantizer, 0, block_count, width, next);
    next += block_count * quantizer.get_block_bytes(width);
  }
  layout.initial_terms_data = reinterpret_cast<float*>(next);
  layout.serialized_memory = part;
}

void write_stats(ByteWriter& writer, const PruningStats& stats) {
  writer.write_double(stats.visited_fraction);
  for (const PruningStats::CodeStats* code_stats : {&stats.int8, &stats.int4}) {
    writer.write_vector(code_stats->fractions);
    writer.write_double(code_stats->candidate_count);
  }
}

PruningStats read_stats(ByteReader& reader, size_t level_count) {
  // Any finite cost gives a valid plan, so this also allows for rounding in the measurements.
  constexpr double kMaxFraction = 2;
  PruningStats stats{reader.read_double("visited_fraction", 0, kMaxFraction)};
  for (PruningStats::CodeStats* code_stats : {&stats.int8, &stats.int4}) {
    for (size_t level = 0; level < level_count; ++level)
      code_stats->fractions.push_back(reader.read_double("fractions", 0, kMaxFraction));
    code_stats->candidate_count = reader.read_double("candidate_count", 0, kMaxFraction * kMaxRows);
  }
  return stats;
}

void write_axis_fit(ByteWriter& writer, const AxisFit& fit) {
  writer.write_size(fit.row_count);
  writer.write_double(fit.squared_norm);
  writer.write_double(fit.residual_fraction);
}

AxisFit read_axis_fit(ByteReader& reader) {
  return {reader.read_size("axis_fit.row_count", 0, kMaxRows),
          reader.read_double("axis_fit.squared_norm", 0, kInfinity),
          reader.read_double("axis_fit.residual_fraction", 0, 1)};
}

void write_layout(ByteWriter& writer, const LayoutData& layout, SerializedParts& parts) {
  write_axes(writer, layout.axes);
  write_order(writer, layout.order);
  writer.write_size(layout.tree_end);
  writer.write_size(layout.scored_end);
  writer.write_array(layout.tree.node(0, 0).values, layout.tree.bytes() / sizeof(float));
  write_duplicates(writer, layout);
  write_levels(writer, layout);
  write_stats(writer, layout.stats);
  write_axis_fit(writer, layout.axis_fit);
  parts[kLevelsPart].bytes = layout.level_memory();
}

std::unique_ptr<Layout> read_layout(ByteReader& reader, const BuildContext& context,
                                    const Quantizer& quantizer,
                                    std::span<const SharedBytes> parts) {
  Axes axes = read_axes(reader, context);
  std::vector<uint32_t> order = read_order(reader, context);
  const size_t tree_end = reader.read_size("tree_end", 1, order.size());
  const size_t scored_end = reader.read_size("scored_end", tree_end, order.size());
  Tree tree(axes, tree_end);
  reader.read_array("tree", tree.node(0, 0).values, tree.bytes() / sizeof(float));
  std::unique_ptr<LayoutData> layout(new LayoutData{.axes = std::move(axes),
                                                    .order = std::move(order),
                                                    .tree_end = tree_end,
                                                    .scored_end = scored_end,
                                                    .tree = std::move(tree),
                                                    .stats = {}});
  read_duplicates(reader, *layout);
  read_levels(reader, quantizer, parts[kLevelsPart], *layout);
  layout->stats = read_stats(reader, layout->levels.size());
  layout->axis_fit = read_axis_fit(reader);
  return std::make_unique<Layout>(std::move(layout));
}

// The blocks [first, end) are saved. Those before `first` have no codes, because a layout replaced
// them. The partial block at the end is encoded when an edit fills it.
void write_codes(ByteWriter& writer, const Codes::Contents& codes, size_t row_count,
                 SerializedParts& parts) {
  const CodeBlocks& blocks = codes.blocks;
  const size_t first = blocks.first(),
               end = std::clamp(row_count / kBlockRows, first, blocks.end());
  write_centering(writer, codes.centering);
  writer.write_size(first);
  const auto to_bytes = [](const uint32_t* begin, const uint32_t* stop) {
    return std::span(reinterpret_cast<const char*>(begin), reinterpret_cast<const char*>(stop));
  };
  parts[kCoarsePart].bytes = to_bytes(blocks[first].coarse, blocks[end].coarse);
  parts[kFinePart].bytes = to_bytes(blocks[first].fine, blocks[end].fine);
}

void copy_in_parallel(const ExecutionContext& context, std::span<const char> source, void* target) {
  constexpr size_t kChunkBytes = size_t{4} << 20;
  context.parallel_for(ceil_div(source.size(), kChunkBytes), [&](size_t chunk) {
    const size_t start = chunk * kChunkBytes;
    std::memcpy(static_cast<char*>(target) + start, &source[start],
                std::min(kChunkBytes, source.size() - start));
  });
}

std::unique_ptr<Codes> read_codes(ByteReader& reader, const BuildContext& context,
                                  const Quantizer& quantizer, std::span<const SharedBytes> parts,
                                  size_t layout_rows, size_t capacity) {
  const Vectors& vectors = context.items.vectors;
  Centering centering = read_centering(reader, context);
  const size_t saved_first = reader.read_size("codes.first", 0, ceil_div(layout_rows, kBlockRows));
  const size_t end = count_code_blocks(quantizer, context.metric, vectors.dim, capacity);
  const size_t first = std::min(saved_first, end);
  const size_t saved_count = std::clamp(vectors.rows / kBlockRows, first, end) - first;
  const auto get_plane = [&](SerializedPart part, const char* name, size_t words) {
    return reinterpret_cast<uint32_t*>(
        get_part_data(parts[part], name, saved_count * words * sizeof(uint32_t)));
  };
  const PlaneSizes sizes = quantizer.get_plane_sizes(vectors.dim);
  const CodeBlock planes{get_plane(kCoarsePart, "coarse", sizes.coarse_words),
                         get_plane(kFinePart, "fine", sizes.fine_words)};
  const auto create_codes = [&](CodeBlocks blocks, std::shared_ptr<const void> owner) {
    return std::make_unique<Codes>(std::unique_ptr<Codes::Contents>(
        new Codes::Contents{context.kernels, std::move(centering), vectors.format, capacity,
                            std::move(blocks), vectors.rows, std::move(owner)}));
  };
  if (capacity == vectors.rows) {
    return create_codes({quantizer, first, end, vectors.dim, planes},
                        std::make_shared<std::array<SharedBytes, 2>>(
                            std::array{parts[kCoarsePart], parts[kFinePart]}));
  }
  CodeBlocks blocks(quantizer, first, end, vectors.dim);
  copy_in_parallel(context, parts[kCoarsePart].bytes, blocks[first].coarse);
  copy_in_parallel(context, parts[kFinePart].bytes, blocks[first].fine);
  return create_codes(std::move(blocks), nullptr);
}

}  // namespace

SerializedParts serialize_layout(const Layout& layout, const Codes& codes, size_t row_count) {
  const Codes::Contents& contents = codes.contents();
  if (const size_t stored_rows = contents.stored_rows;
      row_count < layout.rows() || row_count > stored_rows) {
    throw_error("row_count (", row_count, ") must be from layout.rows (", layout.rows(),
                ") to the number of rows stored in codes (", stored_rows, ")");
  }
  const auto writer = std::make_shared<ByteWriter>();
  // Growing would copy the tree again. The last terms cover the centers, exact axes and sizes.
  writer->bytes.reserve(layout.bytes() - layout.data().level_memory().size() +
                        128 * pad_dim(contents.centering.dim) + 1024);
  const std::string signature =
      create_signature(contents.blocks.quantizer(), contents.centering.metric);
  writer->write_array(signature.data(), signature.size());
  writer->write_size(row_count);
  writer->write_size(contents.centering.dim);
  writer->write_size(static_cast<size_t>(contents.format));
  SerializedParts parts;
  write_layout(*writer, layout.data(), parts);
  write_codes(*writer, contents, row_count, parts);
  parts[kDescriptionPart] = {writer->bytes, writer};
  return parts;
}

std::optional<DeserializedLayout> deserialize_layout(const BuildContext& context,
                                                     std::span<const SharedBytes> parts,
                                                     size_t capacity) {
  const Vectors& vectors = context.items.vectors;
  validate_dim(vectors.dim);
  if (capacity < vectors.rows)
    throw_error("capacity (", capacity, ") is less than items.rows (", vectors.rows, ")");
  if (parts.empty() || !context.metric.supports(kLayoutScreens)) return std::nullopt;
  const Quantizer& quantizer = select_quantizer(context.kernels, context.metric);
  const std::string signature = create_signature(quantizer, context.metric);
  const std::span description = parts[kDescriptionPart].bytes;
  if (!std::string_view(description.data(), description.size()).starts_with(signature))
    return std::nullopt;
  if (parts.size() != kSerializedPartCount)
    throw_error("parts.size (", parts.size(), ") must be ", size_t{kSerializedPartCount});

  ByteReader reader(description.subspan(signature.size()));
  const auto format = static_cast<size_t>(vectors.format);
  reader.read_size("rows", vectors.rows, vectors.rows);
  reader.read_size("dim", vectors.dim, vectors.dim);
  reader.read_size("format", format, format);
  DeserializedLayout result;
  result.layout = read_layout(reader, context, quantizer, parts);
  result.codes = read_codes(reader, context, quantizer, parts, result.layout->rows(), capacity);
  if (reader.remaining_size() > 0)
    throw_error("the description has ", reader.remaining_size(), " unused bytes");
  return result;
}

}  // namespace exactknn
