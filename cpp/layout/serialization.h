// Converts a layout, and the plain codes that accompany it, to bytes and back. The bytes are valid
// on every instruction set: the formats are the same on each, and the bounds hold for the rounding
// errors of any of them.
//
// There are four parts, so that the large ones are saved without a copy, and used where they are:
//
//     description    a signature, then all sizes, the axes, the row order and the tree
//     levels         LayoutData::level_memory()
//     coarse, fine   the planes of the plain codes of the full blocks
//
// The format is not frozen. A reader ignores parts whose signature differs from its own.
#pragma once

#include <array>
#include <optional>

#include "layout/build_context.h"

namespace exactknn {

// Increment it whenever the bytes, or their meaning to a scan, change. Otherwise older files would
// give wrong results. A new metric or quantizer needs no increment, as the signature names both.
inline constexpr int kSerializationVersion = 1;

enum SerializedPart { kDescriptionPart, kLevelsPart, kCoarsePart, kFinePart, kSerializedPartCount };

using SerializedParts = std::array<SharedBytes, kSerializedPartCount>;

// Serializes `layout`, and the codes of the first `row_count` rows. A part without an owner points
// into `layout` or `codes`. Later rows may be stored concurrently.
SerializedParts serialize_layout(const Layout& layout, const Codes& codes, size_t row_count);

struct DeserializedLayout {
  std::unique_ptr<Codes> codes;
  std::unique_ptr<Layout> layout;
};

// Restores the layout of context.items, and their codes with a capacity of `capacity` rows. Returns
// nothing if the signature is unknown, and throws std::invalid_argument if a part is invalid.
//
// Each part must have an owner, and start on a cache line. None is ever written to. The layout
// keeps the levels part. The codes keep their parts if `capacity` leaves no room for more rows, and
// otherwise copy them.
//
// It validates every size and index, so no bytes can make a search access invalid memory. It cannot
// validate the codes and bounds themselves: the caller must verify a checksum for exact results.
std::optional<DeserializedLayout> deserialize_layout(const BuildContext& context,
                                                     std::span<const SharedBytes> parts,
                                                     size_t capacity);

}  // namespace exactknn
