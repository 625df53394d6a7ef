#include "exactknn/layout.h"

#include "layout/layout_data.h"

namespace exactknn {

Layout::Layout(std::unique_ptr<const LayoutData> data) : data_(std::move(data)) {}

Layout::~Layout() = default;

size_t Layout::rows() const { return data_->order.size(); }

size_t Layout::bytes() const {
  return rows() * sizeof(uint32_t) + data_->tree.bytes() + data_->level_memory().size() +
         data_->axes.projection_axes.bytes() + data_->axes.rotation.bytes() +
         data_->duplicates.size() * sizeof(LayoutData::DuplicateBlock);
}

std::unique_ptr<Codes> Layout::create_tail_codes(const Codes& codes) const {
  if (data_->coded_dim() != data_->axes.dim()) return nullptr;
  return std::make_unique<Codes>(codes, rows());
}

}  // namespace exactknn
