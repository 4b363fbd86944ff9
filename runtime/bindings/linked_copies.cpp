#include "bindings/linked_copies.h"

#include <span>
#include <unordered_map>

#include "bindings/bindings.h"
#include "kernel/staging.h"

namespace tenon {
namespace {

// The elements that a link covers in one of its two storages.
struct LinkEnd {
  explicit LinkEnd(const TensorObject& tensor)
      : storage(tensor.storage),
        data(tensor.data),
        layout_object(nb::borrow(tensor.layout_object)),
        layout(tensor.layout),
        synced_exports(storage->unseen_writes) {}

  bool may_have_external_writes() const {
    return storage->is_shared() || storage->unseen_writes != synced_exports;
  }

  std::shared_ptr<Storage> storage;
  std::byte* data;
  // Keeps `layout` alive.
  nb::object layout_object;
  const Layout* layout;
  // The storage's count of finished exports when the two ends were last made equal.
  uint64_t synced_exports;
};

struct StorageLink {
  LinkEnd& end_in(const Storage& storage) {
    return source.storage.get() == &storage ? source : copy;
  }
  LinkEnd& end_opposite(const Storage& storage) {
    return source.storage.get() == &storage ? copy : source;
  }

  LinkEnd source, copy;
};

using LinkTable = std::unordered_map<const Storage*, std::vector<StorageLink*>>;

LinkTable& link_table() {
  static auto* table = new LinkTable;
  return *table;
}

std::span<StorageLink* const> links_of(const Storage& storage) {
  const LinkTable& table = link_table();
  if (table.empty()) return {};
  const auto found = table.find(&storage);
  if (found == table.end()) return {};
  return found->second;
}

void destroy_link(StorageLink* link) {
  // A model may drop its last reference to a storage without the GIL.
  const nb::gil_scoped_acquire gil;
  // Another library's writes to the copy must reach the source before the copy is freed.
  if (link->copy.may_have_external_writes()) push_to_linked(*link->copy.storage);
  for (const Storage* storage : {link->source.storage.get(), link->copy.storage.get()}) {
    std::vector<StorageLink*>& links = link_table()[storage];
    std::erase(links, link);
    if (links.empty()) link_table().erase(storage);
  }
  delete link;
}

void transfer(LinkEnd& from, LinkEnd& to) {
  // A storage that owns no bytes is a trace's placeholder for a huge tensor, and holds no data.
  if (from.storage->bytes() > 0 && to.storage->bytes() > 0) {
    run_unary_kernel(make_copy_kernel(*from.layout, *to.layout, 1), from.data, to.data);
  }
  to.storage->version = from.storage->version.load();
  // A write by another library leaves the version alone, yet must invalidate packed weights.
  to.synced_exports = ++to.storage->unseen_writes;
  from.synced_exports = from.storage->unseen_writes;
}

// Calls `visit(near, far)` on the ends of each link in the tree, going outwards from `storage`.
template <class Visit>
void walk_outwards(const Storage& storage, const Visit& visit, const StorageLink* skip = nullptr) {
  for (StorageLink* link : links_of(storage)) {
    if (link == skip) continue;
    LinkEnd& far = link->end_opposite(storage);
    visit(link->end_in(storage), far);
    walk_outwards(*far.storage, visit, link);
  }
}

}  // namespace

void link_storages(TensorObject& copy, const TensorObject& source) {
  auto* link = new StorageLink{LinkEnd(source), LinkEnd(copy)};
  const std::shared_ptr<StorageLink> owner(link, destroy_link);
  link_table()[source.storage.get()].push_back(link);
  link_table()[copy.storage.get()].push_back(link);
  copy.storage->version = source.storage->version.load();
  copy.storage->access = source.storage->access;
  // Every tensor on the copy shares this pointer, and so shares the ownership of the link.
  copy.storage = std::shared_ptr<Storage>(owner, link->copy.storage.get());
}

bool is_linked(const Storage& storage) { return !links_of(storage).empty(); }

const Storage& base_storage(const Storage& storage) {
  for (const StorageLink* link : links_of(storage)) {
    if (link->copy.storage.get() == &storage) return base_storage(*link->source.storage);
  }
  return storage;
}

void push_to_linked(const Storage& storage) { walk_outwards(storage, transfer); }

void pull_from_linked(const Storage& storage) {
  walk_outwards(storage, [](const LinkEnd&, const LinkEnd& far) {
    if (far.may_have_external_writes()) push_to_linked(*far.storage);
  });
}

bool is_exported_through_link(const Storage& storage) {
  bool found = false;
  walk_outwards(storage,
                [&](const LinkEnd&, const LinkEnd& far) { found |= far.storage->is_shared(); });
  return found;
}

}  // namespace tenon
