// The least that a test program needs: named cases, and a check that survives NDEBUG.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#define CHECK(condition)                                                           \
  do {                                                                             \
    if (!(condition)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      std::_Exit(1);                                                               \
    }                                                                              \
  } while (false)

#define CASE(name) {#name, name}

// Runs the case that the first argument names.
inline int run_case(char** arguments, const std::map<std::string, void (*)()>& cases) {
  cases.at(arguments[1])();
  std::puts("passed");
  return 0;
}
