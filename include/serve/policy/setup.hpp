#pragma once

#include <cstdint>
#include <memory>
#include <typeindex>
#include <utility>
#include <vector>

#include <serve/core/tiers.hpp>
#include <serve/core/types.hpp>

namespace serve {

struct ModelShape;

/// What a policy's `start` is given, once its parameters are set and before the first request.
class Setup {
 public:
  const ModelShape* shape = nullptr;  ///< Defined in serve/model/shape.hpp.
  Tier tier = Tier::device;           ///< That of the next sizes: a lower one for a part within Host or Disk.
  Tokens block_size = 0;
  Bytes page = 0;
  Bytes slot = 0;
  Bytes saved_state = 0;
  Bytes capacity = 0;
  std::uint64_t seed = 0;
  double token_operations = 0;  ///< In the layers' matrices for one token, a multiply-add counting as two.
  double pair_operations = 0;   ///< In attention, for one query and one earlier token.

  /// The engine's one object of this type, made at the first call: a way for its policies to work together.
  template <class Shared>
  Shared& shared() {
    for (const auto& [type, object] : *objects_) {
      if (type == typeid(Shared)) return *static_cast<Shared*>(object.get());
    }
    const auto object = std::make_shared<Shared>();
    objects_->emplace_back(typeid(Shared), object);
    return *object;
  }

 private:
  using Objects = std::vector<std::pair<std::type_index, std::shared_ptr<void>>>;

  std::shared_ptr<Objects> objects_ = std::make_shared<Objects>();  ///< A copy of the set-up shares them too.
};

}  // namespace serve
