// A `str` argument. Torch's own conversion to std::string leaks a copy at every call.
#pragma once

#include <torch/csrc/stable/stableivalue_conversions.h>

#include <string>

namespace frontgi::ops {

struct Text : std::string {
  using std::string::string;
};

}  // namespace frontgi::ops

template <>
struct torch::stable::detail::ToImpl<frontgi::ops::Text> {
  static frontgi::ops::Text call(StableIValue value, uint64_t, bool) {
    const auto handle = torch::stable::detail::to<StringHandle>(value);
    size_t length = 0;
    const char* data = nullptr;
    TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
    TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
    frontgi::ops::Text text(data, length);
    TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
    return text;
  }
};
