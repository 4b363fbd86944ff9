#pragma once

#include <tenon/tenon.h>

#include "exec/model.h"

// Sessions share ownership of the model, so they may outlive this handle.
struct tenon_model {
  std::shared_ptr<const tenon::Model> model;
};
