#pragma once

#include <vector>

#include <serve/model/model.hpp>
#include <serve/quant/codec_table.hpp>

namespace serve::detail {

/// The text that the table's quantizers ask for. Throws InputError if none is named, or it is unreadable or too short.
TokenWindows calibration_windows(const Model& model, const CodecTable& codecs);

}  // namespace serve::detail
