#include "src/fleet/shared_backend.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <limits>

namespace serve::detail {
namespace {

/// Turns one engine's ids into the back end's. The tables that it returns last as long as it does.
class Renumbering {
 public:
  explicit Renumbering(std::array<std::int32_t, 3> first) : first_(first) {}

  template <class Id>
  Id operator()(Id id) const {
    return Id{first_[PoolItem(id).index()] + number(id)};
  }

  PoolItem operator()(const PoolItem& item) const {
    return std::visit([this](auto id) { return PoolItem((*this)(id)); }, item);
  }

  Vacated operator()(Vacated vacated) const {
    const auto renumber = [this](auto& ids) {
      std::ranges::transform(ids, ids.begin(), [this](auto id) { return (*this)(id); });
    };
    renumber(vacated.pages);
    renumber(vacated.slots);
    renumber(vacated.saved_states);
    return vacated;
  }

  PageTable table(const PageTable& own) {
    std::vector<PageId>& pages = pages_.emplace_back(own.pages.begin(), own.pages.end());
    for (PageId& page : pages) {
      page = (*this)(page);
    }
    std::vector<HeadTable>& heads = heads_.emplace_back(own.layer_heads.begin(), own.layer_heads.end());
    for (HeadTable& head : heads) {
      std::vector<Frame>& frames = frames_.emplace_back(head.frames.begin(), head.frames.end());
      for (Frame& frame : frames) {
        frame.page = (*this)(frame.page);
      }
      head.frames = frames;
    }
    return {pages, heads, own.dropped};
  }

  Renumbering fresh() const { return Renumbering(first_); }

 private:
  std::array<std::int32_t, 3> first_;  ///< By kind of PoolItem.
  std::deque<std::vector<PageId>> pages_;
  std::deque<std::vector<HeadTable>> heads_;
  std::deque<std::vector<Frame>> frames_;
};

class RenumberingEditor final : public KvEditor {
 public:
  RenumberingEditor(Backend& backend, Renumbering ids, const PageTable& table)
      : ids_(std::move(ids)), table_(ids_.table(table)), editor_(backend.edit(table_)) {}

  bool works() const { return editor_ != nullptr; }

  Threads& threads() const override { return editor_->threads(); }
  void read(int layer_head, KvHalf half, Tokens count, float* rows) const override {
    editor_->read(layer_head, half, count, rows);
  }
  const KvScorer* scorer() const override { return editor_->scorer(); }
  void rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) override {
    editor_->rewrite(kept, ids_.table(to), ids_(vacated));
  }

 private:
  Renumbering ids_;
  PageTable table_;
  std::unique_ptr<KvEditor> editor_;
};

class Share final : public Backend {
 public:
  Share(std::shared_ptr<Backend> backend, Renumbering ids) : backend_(std::move(backend)), ids_(std::move(ids)) {}

  const BackendInfo& info() const override { return backend_->info(); }
  bool is_share() const override { return true; }
  Bytes size_of(const PoolItem& item) const override { return backend_->size_of(item); }
  std::unique_ptr<Recoder> recoder(const CodecTable& of_tier) const override { return backend_->recoder(of_tier); }

  /// The ids are there already. What an earlier holder of the share occupied is given up.
  void reserve(const PoolExtent& /*extent*/) override {
    Batch batch;
    const auto list = [&]<class Id>(std::vector<Id>& ids) {
      for (std::int32_t id = 0; id < used_[PoolItem(Id{}).index()]; ++id) {
        ids.push_back(Id{id});
      }
    };
    list(batch.vacated.pages);
    list(batch.vacated.slots);
    list(batch.vacated.saved_states);
    BatchOutput ignored;
    if (std::exchange(used_, {}) != decltype(used_){}) execute(batch, ignored);
  }

  void execute(const Batch& own, BatchOutput& output) override {
    Renumbering ids = ids_.fresh();
    Batch batch{own.segments, ids(own.vacated), own.load, own.copies};
    const bool has_slots = size_of(SlotId{}) > 0;
    for (Segment& segment : batch.segments) {
      std::ranges::for_each(segment.kv.pages, [this](PageId page) { note(page); });
      segment.kv = ids.table(segment.kv);
      StateUse& state = segment.state;
      if (has_slots) state.slot = ids(note(state.slot));
      if (state.restore) state.restore = ids(*state.restore);
      if (state.save) state.save = ids(note(*state.save));
    }
    for (Copy& copy : batch.copies) {
      copy.item = ids(note(copy.item));
    }
    backend_->execute(batch, output);
  }

  std::unique_ptr<KvEditor> edit(const PageTable& table) override {
    auto editor = std::make_unique<RenumberingEditor>(*backend_, ids_.fresh(), table);
    if (!editor->works()) return nullptr;
    return editor;
  }

 private:
  template <class Id>
  Id note(Id id) {
    const PoolItem item(id);
    used_[item.index()] = std::max(used_[item.index()], id_of(item) + 1);
    return id;
  }

  std::shared_ptr<Backend> backend_;
  Renumbering ids_;
  std::array<std::int32_t, 3> used_{};  ///< By kind: no higher id has been named.
};

}  // namespace

SharedBackend::SharedBackend(const std::shared_ptr<Backend>& backend, const PoolExtent& largest, int shares,
                             Bytes budget) {
  if (largest.pages * shares > std::numeric_limits<std::int32_t>::max()) {
    throw InputError("the replicas' pools have too many pages together; lower --cache-memory");
  }
  PoolExtent all = largest;
  all.budget = budget;
  all.pages *= shares;
  all.slots *= shares;
  all.saved_states *= shares;
  backend->reserve(all);
  for (int share = 0; share < shares; ++share) {
    const auto first = [share](std::int64_t each) { return static_cast<std::int32_t>(share * each); };
    const Renumbering ids({first(largest.pages), first(largest.slots), first(largest.saved_states)});
    shares_.push_back(std::make_shared<Share>(backend, ids));
  }
}

std::shared_ptr<Backend> SharedBackend::take_share() {
  return *std::ranges::find(shares_, 1, &std::shared_ptr<Backend>::use_count);
}

}  // namespace serve::detail
