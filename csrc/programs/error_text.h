// Joins the parts of an error message.
#pragma once

#include <sstream>
#include <string>

namespace frontgi {

template <class... Parts>
[[gnu::cold]] std::string message(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace frontgi
