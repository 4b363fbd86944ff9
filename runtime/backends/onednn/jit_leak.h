// oneDNN before 3.4 never frees the JIT code of its brgemm convolutions, which is about 100 KB for
// each shape. A process therefore creates only a limited number of them.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace tenon::onednn {

// Whether this convolution may be created. If its code would leak, it counts against the budget.
bool fits_jit_leak_budget(const dnnl::primitive_desc& descriptor);

}  // namespace tenon::onednn
