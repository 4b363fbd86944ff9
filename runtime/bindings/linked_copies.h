// Linked copies: a reshaped copy that behaves as a view, because the two storages are kept equal.
//
// `tenon.core.layout` explains when one is needed. The links form a tree, whose root is the
// original storage. A copy keeps its source alive, as a view would, and a link ends when the last
// tensor on the copy dies. Every function here needs the GIL.
#pragma once

#include "base/storage.h"

namespace tenon {

struct TensorObject;

// Links the fresh tensor `copy` to `source`, which has the same shape and dtype.
void link_storages(TensorObject& copy, const TensorObject& source);

bool is_linked(const Storage& storage);

// The original storage of which `storage` is a linked copy, or else `storage` itself.
const Storage& base_storage(const Storage& storage);

// Copies the contents and the version of `storage` to every storage that is linked to it.
void push_to_linked(const Storage& storage);

// Brings `storage` up to date with what another library may have written to a linked storage.
void pull_from_linked(const Storage& storage);

// Whether another library can write a storage that is linked to this one.
bool is_exported_through_link(const Storage& storage);

}  // namespace tenon
