#pragma once

#include <tenon/tenon.h>

#include "exec/model.h"

struct tenon_model {
  std::shared_ptr<const tenon::Model> model;
  int threads;
};
