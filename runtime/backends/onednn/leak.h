#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace tenon::onednn {

// oneDNN 3.2 never frees the code of its brgemm convolutions, about 100 KB for each shape. So only
// so many are made in a process. After that this gives the next implementation, which frees its
// own.
dnnl::primitive_desc without_leak(dnnl::primitive_desc descriptor);

}  // namespace tenon::onednn
