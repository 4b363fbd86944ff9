#pragma once

namespace tenon {

constexpr int kMostThreads = 1024;

// What the environment and the machine ask for, by the rules of `tenon.dispatch.flags`. Each throws
// `Error` for a variable with a bad value.
int default_threads();
bool default_use_onednn();

}  // namespace tenon
