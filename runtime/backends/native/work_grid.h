#pragma once

#include <algorithm>
#include <limits>

#include "base/layout.h"
#include "base/threads.h"

namespace tenon {

// Divides the rows and the panels of columns of a GEMM among threads, as a grid of parts. Each part
// prepares its rows and loads its panels, so the grid is the one that repeats the least work.
class WorkGrid {
 public:
  struct Range {
    int64_t begin, end;
  };

  // There are `groups` GEMMs with rows of their own, and the panels are numbered across them.
  // A thread is worth starting for `grain` products of a row and a panel.
  WorkGrid(int64_t rows, int64_t groups, int64_t group_panels, int64_t grain, int threads)
      : rows_(rows), panels_(groups * group_panels), threads_(threads) {
    // Preparing a row costs about one such product, and loading a panel this many.
    constexpr double kPanelLoadCost = 12;
    const int workers = worker_count(threads, rows * panels_, grain);
    double min_cost = std::numeric_limits<double>::infinity();
    for (int64_t parts = 1; parts <= std::min<int64_t>(workers, panels_); ++parts) {
      const int64_t row_parts = std::min(workers / parts, rows);
      const int64_t panels = ceil_div(panels_, parts);
      const double part_rows = ceil_div(rows, row_parts);
      const double cost =
          (part_rows + kPanelLoadCost) * panels + part_rows * ceil_div(panels, group_panels);
      if (cost >= min_cost) continue;
      min_cost = cost;
      row_parts_ = row_parts;
      panel_parts_ = parts;
    }
  }

  int workers() const { return static_cast<int>(row_parts_ * panel_parts_); }
  int64_t max_rows() const { return ceil_div(rows_, row_parts_); }

  // Calls `body(rows, panels, worker)` for each part, in parallel.
  void run(FunctionRef<Range, Range, int> body) const {
    parallel_for(threads_, workers(), 1, [&](int64_t part, int64_t, int worker) {
      const int64_t i = part / panel_parts_, j = part % panel_parts_;
      body({rows_ * i / row_parts_, rows_ * (i + 1) / row_parts_},
           {panels_ * j / panel_parts_, panels_ * (j + 1) / panel_parts_}, worker);
    });
  }

 private:
  int64_t rows_, panels_;
  int threads_;
  int64_t row_parts_ = 1, panel_parts_ = 1;
};

}  // namespace tenon
