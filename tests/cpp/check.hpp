// A test framework in a few lines.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <string>

inline int checks_passed = 0;

inline void check(bool passed, const char* what, int line) {
  if (!passed) {
    std::fprintf(stderr, "line %d: %s\n", line, what);
    std::exit(1);
  }
  ++checks_passed;
}

// Whether `action` throws std::invalid_argument with all of `words` in the message.
template <class Action>
bool refuses(Action action, std::initializer_list<const char*> words) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    for (const char* word : words) {
      if (std::string(error.what()).find(word) == std::string::npos) {
        std::fprintf(stderr, "no '%s' in: %s\n", word, error.what());
        return false;
      }
    }
    return true;
  }
  return false;
}

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define CHECK_REFUSED(call, ...) check(refuses([&] { (void)call; }, {__VA_ARGS__}), #call, __LINE__)
