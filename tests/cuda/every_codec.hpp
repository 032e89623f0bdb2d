#pragma once
// Weights are encoded on the host, so the device has no kernel that encodes with their codecs. This scheme has one
// compiled for each, by naming it as a codec of saved states, whose kernels take tiles of any shape.

#include <serve/policies/quant/fp16.hpp>
#include <serve/policies/quant/fp8.hpp>
#include <serve/policies/quant/int3.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/int4_asym.hpp>
#include <serve/policies/quant/int4_g128.hpp>
#include <serve/policies/quant/int8.hpp>
#include <serve/policies/quant/kivi.hpp>
#include <serve/policies/quant/kv_fp8.hpp>
#include <serve/policies/quant/kv_hadamard.hpp>
#include <serve/policies/quant/kv_int4.hpp>
#include <serve/policies/quant/kv_int8.hpp>
#include <serve/policies/quant/mxfp4.hpp>
#include <serve/policies/quant/nf4.hpp>
#include <serve/policies/quant/nvfp4.hpp>

struct EveryCodec {
  template <class Table>
  struct AsSavedStates : serve::CodecTable {
    explicit AsSavedStates(Table& table) : table(table) {}

    void set_weights(const auto& codec) { table.set_saved_state(codec); }
    void set_weights(serve::Role /*role*/, const auto& codec) { table.set_saved_state(codec); }
    void set_keys(const auto& codec, serve::Layers /*layers*/ = {}) { table.set_saved_state(codec); }
    void set_values(const auto& codec, serve::Layers /*layers*/ = {}) { table.set_saved_state(codec); }
    void set_keys_and_values(const auto& keys, const auto& values, serve::Layers /*layers*/ = {}) {
      set_keys(keys);
      set_values(values);
    }

    Table& table;
  };

  void choose(auto& table) const {
    using namespace serve;
    AsSavedStates saved(table);
    const auto choose_all = [&](const auto&... schemes) { (schemes.choose(saved), ...); };
    choose_all(Fp16{}, Fp8{}, Int3{}, Int4{}, Int4Asym{}, Int4G128{}, Int8{}, Mxfp4{}, Nf4{}, Nvfp4{});
    choose_all(Kivi{}, KvFp8{}, KvHadamard{}, KvInt4{}, KvInt8{});
  }
};
