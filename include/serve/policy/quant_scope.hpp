#pragma once
// The parameters that say where a scheme's codec of keys, values or states goes.

#include <serve/core/error.hpp>
#include <serve/policy/quant.hpp>

namespace serve {

/// Keys, values or both, in some layers.
struct KvScope {
  enum class Of { both, keys, values };

  Of of = Of::both;
  Layers layers;

  void declare(Parameters& p) {
    p.add("of", of, {"both", "keys", "values"}, "what it stores");
    p.add("first-layer", layers.first, "counted from 0 over all layers").at_least(0);
    p.add("last-layer", layers.last, "included").at_least(0);
  }

  void choose(auto& table, const Codec auto& keys, const Codec auto& values) const {
    if (layers.first > layers.last) throw InputError("a scheme's first-layer is above its last-layer");
    if (of == Of::both) table.set_keys_and_values(keys, values, layers);
    if (of == Of::keys) table.set_keys(keys, layers);
    if (of == Of::values) table.set_values(values, layers);
  }
  void choose(auto& table, const Codec auto& codec) const { choose(table, codec, codec); }
};

/// The live state, of which a saved one is then an exact copy; or only the saved ones.
struct StateScope {
  enum class Of { live, saved };

  Of of = Of::live;

  void declare(Parameters& p) { p.add("of", of, {"live", "saved"}, "every state, or only those in the prefix cache"); }

  void choose(auto& table, const Codec auto& codec) const {
    if (of == Of::live) table.set_state(codec);
    if (of == Of::saved) table.set_saved_state(codec);
  }
};

}  // namespace serve
