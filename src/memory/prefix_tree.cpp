#include <algorithm>
#include <functional>

#include <serve/core/random.hpp>
#include <serve/memory/prefix_tree.hpp>

namespace serve::detail {
namespace {

/// Moves the first `count` elements of `from` into a vector of their own.
template <class T>
std::vector<T> take_front(std::vector<T>& from, std::int64_t count) {
  std::vector<T> front(from.begin(), from.begin() + count);
  from = std::vector<T>(from.begin() + count, from.end());
  return front;
}

/// Shortens a vector, and gives its memory back once most is unused.
template <class T>
void keep_front(std::vector<T>& values, std::int64_t count) {
  values.resize(count);
  if (values.capacity() > 2 * values.size()) values.shrink_to_fit();
}

/// A new node is mostly lengthened a page at a time as its request decodes, and by then it has left the processor's
/// cache, so moving it would be dear.
void make_room_to_grow(PrefixNode& node, const Occupant& resident, Tokens end, Tokens block_size) {
  constexpr Tokens most_ahead = 256;
  const Tokens length = std::min(static_cast<Tokens>(resident.text.capacity()), end + most_ahead) - node.start;
  node.tokens.reserve(length);
  node.pages.reserve(length / block_size);
  node.keys.reserve(length / block_size);
}

PageKey key_of_salt(std::string_view salt) { return PageKey{std::hash<std::string_view>{}(salt)}; }

/// Keys are never stored, so the standard library's hash will do, which is several times as fast as hash_token.
std::uint64_t hash_page(std::uint64_t before, std::span<const TokenId> page) {
  const std::string_view bytes(reinterpret_cast<const char*>(page.data()), page.size_bytes());
  return scramble(before) ^ std::hash<std::string_view>{}(bytes);
}

/// Adds the keys of the whole pages in `tokens`, which follow the page `last`.
void add_keys(PageKey last, std::span<const TokenId> tokens, Tokens block_size, std::vector<PageKey>& keys) {
  for (; std::ssize(tokens) >= block_size; tokens = tokens.subspan(block_size)) {
    last = PageKey{hash_page(static_cast<std::uint64_t>(last), tokens.first(block_size))};
    keys.push_back(last);
  }
}

}  // namespace

std::vector<PageKey> page_keys(std::span<const TokenId> text, std::string_view salt, Tokens block_size) {
  std::vector<PageKey> keys;
  add_keys(key_of_salt(salt), text, block_size, keys);
  return keys;
}

PrefixTree::PrefixTree(Tokens block_size, Pool& pool, const Listeners& listeners, const Moment& moment)
    : block_size_(block_size), pool_(&pool), listeners_(&listeners), moment_(&moment) {
  make_node();
}

PrefixNode* PrefixTree::find(PrefixId id) {
  const bool in_tree = number(id) > 0 && number(id) < std::ssize(nodes_) && nodes_[number(id)].parent != nullptr;
  return in_tree ? &nodes_[number(id)] : nullptr;
}

Match PrefixTree::match(std::span<const TokenId> text, std::string_view salt, bool needs_state) const {
  const PrefixNode* node = &nodes_.front();
  Match found{.node = node};
  while (found.known_path == node->end() && found.known_path + block_size_ <= std::ssize(text)) {
    node = child(*node, &text[found.known_path], salt);
    if (node == nullptr) break;
    found.known_path += common_length(*node, text);
    if (!needs_state || (node->has_state && found.known_path == node->end())) {
      found.tokens = found.known_path;
      found.node = node;
    }
  }
  return found;
}

PrefixNode& PrefixTree::cut_at(PrefixNode& node, Tokens position) {
  if (position == node.end()) return node;
  PrefixNode& parent = *node.above;
  unlink(node);

  PrefixNode& upper = make_node();
  upper.start = node.start;
  upper.length = position - node.start;
  upper.holders = node.holders;
  upper.hits = node.hits;
  upper.inserted = node.inserted;
  upper.last_used = node.last_used;
  upper.last_use = node.last_use;
  upper.salt = std::exchange(node.salt, {});
  upper.tokens = take_front(node.tokens, upper.length);
  upper.pages = take_front(node.pages, upper.length / block_size_);
  upper.keys = take_front(node.keys, upper.length / block_size_);
  node.start = position;
  node.length -= upper.length;

  link(upper, parent);
  link(node, upper);
  listeners_->send(PrefixSplit{upper, node});
  changed(node);
  return upper;
}

void PrefixTree::publish(Occupant& resident, Tokens end) {
  Holding& holding = resident.holding;
  const std::span<const TokenId> text = std::span(resident.text).first(end);
  const std::string& salt = resident.submission->cache_salt;
  while (holding.tip->end() < end) {
    PrefixNode& tip = *holding.tip;
    if (PrefixNode* twin = child(tip, &text[tip.end()], salt)) {
      share(resident, cut_at(*twin, twin->start + common_length(*twin, text)));
    } else if (holding.made_tip && tip.children == 0 && tip.holders == 1 && !tip.has_state) {
      append(tip, tip, resident, end);
    } else {
      PrefixNode& node = make_node();
      node.start = tip.end();
      node.holders = 1;
      if (node.start == 0) node.salt = salt;
      make_room_to_grow(node, resident, end, block_size_);
      append(node, tip, resident, end);
      link(node, tip);
      holding.tip = &node;
      holding.made_tip = true;
      listeners_->send(PrefixInserted{node, resident});
    }
  }
  holding.shared_pages = end / block_size_;
}

void PrefixTree::withdraw(Occupant& resident, Tokens end) {
  Holding& holding = resident.holding;
  while (holding.tip->end() > end) {
    PrefixNode& tip = *holding.tip;
    if (tip.start < end) cut_at(tip, end);
    add_holder(tip, -1);
    holding.tip = tip.above;
  }
  holding.made_tip = false;
  holding.pages.erase(holding.pages.begin() + end / block_size_, holding.pages.begin() + holding.shared_pages);
  holding.shared_pages = end / block_size_;
}

void PrefixTree::attach_state(PrefixNode& node, SavedStateId state) {
  if (node.has_state) {
    pool_->saved_states.give_back(state);
  } else {
    node.has_state = true;
    node.state = state;
    ++unheld_states_;
  }
  touch(node);
}

void PrefixTree::hold(PrefixNode& tip) {
  for (PrefixNode* node = &tip; node->above != nullptr; node = node->above) {
    add_holder(*node, +1);
  }
}

void PrefixTree::let_go(PrefixNode& tip) {
  for (PrefixNode* node = &tip; node->above != nullptr; node = node->above) {
    add_holder(*node, -1);
  }
}

void PrefixTree::hold_state(PrefixNode& node) {
  if (node.state_holders++ > 0) return;
  --unheld_states_;
  changed(node);
}

void PrefixTree::let_go_of_state(PrefixNode& node) {
  if (--node.state_holders > 0) return;
  ++unheld_states_;
  changed(node);
}

void PrefixTree::touch(PrefixNode& node) {
  node.last_used = moment_->now;
  node.last_use = ++uses_;
  if (node.evictable()) changed(node);
}

void PrefixTree::drop_state(PrefixNode& node) {
  pool_->saved_states.give_back(node.state);
  node.has_state = false;
  --unheld_states_;
  changed(node);
}

void PrefixTree::drop_tail(PrefixNode& leaf, std::int64_t pages) {
  if (leaf.has_state) drop_state(leaf);
  const std::int64_t kept = std::max<std::int64_t>(0, std::ssize(leaf.pages) - pages);
  for (const PageId page : std::span(leaf.pages).subspan(kept)) {
    pool_->pages.give_back(page);
    --unheld_pages_;
  }
  if (kept > 0) {
    leaf.length = kept * block_size_;
    keep_front(leaf.pages, kept);
    keep_front(leaf.keys, kept);
    keep_front(leaf.tokens, leaf.length);
    changed(leaf);
    return;
  }
  listeners_->send(PrefixEvicted{leaf});
  const PrefixNode& parent = *leaf.above;
  unlink(leaf);
  leaf = PrefixNode{{.id = leaf.id}};
  spare_.push_back(&leaf);
  if (parent.evictable()) changed(parent);
}

std::uint64_t PrefixTree::edge_key(const PrefixNode& parent, const TokenId* page, std::string_view salt) const {
  const std::uint64_t origin = parent.end() == 0 ? std::hash<std::string_view>{}(salt) : scramble(number(parent.id));
  return hash_page(origin, {page, page + block_size_});
}

PrefixNode* PrefixTree::child(const PrefixNode& parent, const TokenId* page, std::string_view salt) const {
  if (parent.children == 0) return nullptr;
  return edges_.find(edge_key(parent, page, salt), [&](const PrefixNode& node) {
    return node.parent == &parent && (node.start > 0 || node.salt == salt) &&
           std::equal(page, page + block_size_, node.tokens.begin());
  });
}

Tokens PrefixTree::common_length(const PrefixNode& node, std::span<const TokenId> text) const {
  const auto difference = std::ranges::mismatch(node.tokens, text.subspan(node.start));
  return (difference.in1 - node.tokens.begin()) / block_size_ * block_size_;
}

PrefixNode& PrefixTree::make_node() {
  if (spare_.empty()) {
    const auto id = static_cast<PrefixId>(nodes_.size());
    spare_.push_back(&nodes_.emplace_back(PrefixNode{{.id = id}}));
  }
  PrefixNode& node = *spare_.back();
  spare_.pop_back();
  node.inserted = moment_->now;
  touch(node);
  return node;
}

void PrefixTree::link(PrefixNode& node, PrefixNode& parent) {
  node.parent = &parent;
  node.above = &parent;
  ++parent.children;
  node.edge_key = edge_key(parent, node.tokens.data(), node.salt);
  edges_.insert(node.edge_key, node);
  if (parent.evictable()) changed(parent);
}

void PrefixTree::unlink(PrefixNode& node) {
  --node.above->children;
  edges_.erase(node.edge_key, node);
}

void PrefixTree::add_holder(PrefixNode& node, int change) {
  const bool was_evictable = node.evictable();
  if (node.holders == 0) unheld_pages_ -= std::ssize(node.pages);
  node.holders += change;
  if (node.holders == 0) unheld_pages_ += std::ssize(node.pages);
  if (was_evictable || node.evictable()) changed(node);
}

void PrefixTree::append(PrefixNode& node, const Prefix& before, const Occupant& resident, Tokens end) const {
  const PageKey last = before.keys.empty() ? key_of_salt(resident.submission->cache_salt) : before.keys.back();
  add_keys(last, std::span(resident.text).first(end).subspan(node.end()), block_size_, node.keys);
  const std::vector<PageId>& pages = resident.holding.pages;
  node.tokens.insert(node.tokens.end(), resident.text.begin() + node.end(), resident.text.begin() + end);
  node.pages.insert(node.pages.end(), pages.begin() + node.end() / block_size_, pages.begin() + end / block_size_);
  node.length = end - node.start;
}

void PrefixTree::share(Occupant& resident, PrefixNode& node) {
  Holding& holding = resident.holding;
  auto own = holding.pages.begin() + node.start / block_size_;
  for (const PageId page : node.pages) {
    pool_->pages.give_back(std::exchange(*own++, page));
  }
  add_holder(node, +1);
  holding.tip = &node;
  holding.made_tip = false;
}

}  // namespace serve::detail
