#pragma once

namespace tenon {

constexpr int kMaxThreads = 1024;

// The defaults that the environment and the machine give, by the same rules as
// `tenon.dispatch.flags`. Each function throws `Error` if its environment variable has an invalid
// value.
int default_threads();
bool default_use_onednn();

}  // namespace tenon
