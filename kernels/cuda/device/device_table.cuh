#pragma once
// Stands in for a CodecTable in a scheme's `choose`, where it sees each codec's type and has its kernels compiled.
// `choose` is only instantiated, never run, so every codec that it names is there whatever the parameters are.

#include <serve/quant/codec_table.hpp>

#include "kernels/cuda/device/attention.cuh"
#include "kernels/cuda/device/delta_stepwise.cuh"
#include "kernels/cuda/device/generic_codec.cuh"
#include "kernels/cuda/device/sparse_reads.cuh"
#include "kernels/cuda/device/store_kv.cuh"
#include "kernels/cuda/device/weigh_keys.cuh"

namespace serve::detail::gpu {

/// Naming it has `Enter` called before main starts.
template <void (*Enter)()>
inline const bool entered = (Enter(), true);

template <Codec C>
void enter_weights() {
  if constexpr (form_of<C>() == Form::generic && !Lowers<C>) device_codecs().weights[typeid(C)] = matrix_kernels<C>();
}

template <Codec KeyCodec, Codec ValueCodec>
void enter_cache() {
  device_codecs().caches[{typeid(KeyCodec), typeid(ValueCodec)}] = {store_keys_values<KeyCodec, ValueCodec>,
                                                                    attend<KeyCodec, ValueCodec>,
                                                                    weigh_keys<KeyCodec, ValueCodec>,
                                                                    unpack_filled<KeyCodec>,
                                                                    decode_tokens<KeyCodec>,
                                                                    decode_tokens<ValueCodec>};
}

template <Codec C>
void enter_saved_state() {
  StateKernels& kernels = device_codecs().states[typeid(C)];
  kernels.decode = recode<C, false>;
  kernels.encode = recode<C, true>;
}

template <Codec C>
void enter_state() {
  enter_saved_state<C>();
  if constexpr (C::cols == 1 && thread_state_rows % C::rows == 0)
    device_codecs().states[typeid(C)].stepwise = run_stepwise<C>;
}

template <class Policy>
void enter_sparse_read() {
  if constexpr (std::is_trivially_copyable_v<Policy>)
    device_codecs().sparse_reads[typeid(Policy)] = sparse_kernels<Policy>();
}

/// What is not for the device to compile, such as an AnyCodec, is passed over here and refused by name at run time.
class DeviceTable : public CodecTable {
 public:
  template <class C>
  void set_weights(const C& /*codec*/, Layers /*layers*/ = {}) {
    if constexpr (Codec<C>) used_ = entered<enter_weights<C>>;
  }
  template <class C>
  void set_weights(Role /*role*/, const C& codec, Layers /*layers*/ = {}) {
    set_weights(codec);
  }
  template <class C>
  void set_keys(const C& codec, Layers /*layers*/ = {}) {
    set_keys_and_values(codec, codec);
  }
  template <class C>
  void set_values(const C& codec, Layers /*layers*/ = {}) {
    set_keys_and_values(codec, codec);
  }
  template <class K, class V>
  void set_keys_and_values([[maybe_unused]] const K& keys, [[maybe_unused]] const V& values, Layers /*layers*/ = {}) {
    if constexpr (needs_kernels<K> && needs_kernels<V>) {
      if constexpr (key_tile % K::rows == 0 && key_tile % V::rows == 0) used_ = entered<enter_cache<K, V>>;
    } else if constexpr (needs_kernels<K>) {
      set_keys(keys);
    } else if constexpr (needs_kernels<V>) {
      set_values(values);
    }
  }
  template <class C>
  void set_state(const C& /*codec*/) {
    if constexpr (needs_kernels<C>) used_ = entered<enter_state<C>>;
  }
  template <class C>
  void set_saved_state(const C& /*codec*/) {
    if constexpr (needs_kernels<C>) used_ = entered<enter_saved_state<C>>;
  }

  /// A scheme, or a sparse read.
  template <class Policy>
  void take([[maybe_unused]] const Policy& policy) {
    if constexpr (requires { Policy::summary_vectors; }) {
      used_ = entered<enter_sparse_read<Policy>>;
    } else if constexpr (requires { policy.choose(*this); }) {
      policy.choose(*this);
    }
  }

 private:
  template <class C>
  static constexpr bool needs_kernels = Codec<C> && !std::is_same_v<C, Bf16Codec> && !std::is_same_v<C, Fp32Codec>;

  bool used_ = false;
};

template <class... Policies>
void choose_for_device(DeviceTable& table, const Policies&... policies) {
  (table.take(policies), ...);
}

}  // namespace serve::detail::gpu
