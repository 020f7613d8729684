#include "runtime/switches.h"

#include <charconv>
#include <cstdlib>
#include <stdexcept>

#include "programs/error_text.h"

namespace frontgi {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

[[noreturn]] void refuse(const char* name, const char* expected) {
  throw std::invalid_argument(message(name, " is '", variable(name), "'; expected ", expected));
}

bool is_on(const char* name) {
  const auto value = variable(name);
  if (!value.empty() && value != "0" && value != "1") refuse(name, "'0' or '1'");
  return value != "0";
}

std::vector<CpuList> parse_domains(std::string_view text) {
  std::vector<CpuList> domains;
  for (size_t begin = 0, end = 0; end < text.size(); begin = end + 1) {
    end = std::min(text.find(';', begin), text.size());
    const auto cpus = parse_cpu_list(text.substr(begin, end - begin));
    if (!cpus) refuse("FRONTGI_DOMAINS", "CPU lists split by ';', such as '0-3;4-7'");
    domains.push_back(*cpus);
  }
  return domains;
}

}  // namespace

Switches Switches::from_environment() {
  Switches switches;
  switches.isa = variable("FRONTGI_ISA");
  switches.domains = parse_domains(variable("FRONTGI_DOMAINS"));

  if (const auto strategy = variable("FRONTGI_STRATEGY"); !strategy.empty()) {
    if (strategy != "nodes" && strategy != "features") {
      refuse("FRONTGI_STRATEGY", "'nodes' or 'features'");
    }
    switches.strategy = strategy == "nodes" ? Strategy::kNodes : Strategy::kFeatures;
  }

  if (const auto slice = variable("FRONTGI_SLICE"); !slice.empty()) {
    const auto [rest, error] = std::from_chars(slice.begin(), slice.end(), switches.slice_width);
    if (error != std::errc() || rest != slice.end() || switches.slice_width < 1)
      refuse("FRONTGI_SLICE", "a number of columns");
  }

  switches.pin = is_on("FRONTGI_PIN");
  switches.prefetch = is_on("FRONTGI_PREFETCH");
  is_on("FRONTGI_REUSE");  // the page pool reads it, and cannot refuse a value
  return switches;
}

}  // namespace frontgi
