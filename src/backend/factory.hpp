#pragma once
// What the factory makes back ends with. A build without Kokkos or the CUDA toolkit, and a machine without a GPU, have
// these functions too: they throw an InputError that says so.

#include <serve/backend/backends.hpp>

namespace serve::detail {

class Region;
struct InstructionSet;

/// backend_factory() and make_backend(), for a caller that supplies the calibration text, which takes a tokenizer.
std::unique_ptr<BackendFactory> make_factory(const EngineOptions& options, CalibrationSource calibration);
std::unique_ptr<Backend> load_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options);

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options);
/// The fastest for an empty name. Throws InputError for one that is unknown, or that this processor lacks.
const InstructionSet& find_instruction_set(std::string_view name);
/// One region for all, so that small matrices too lie in huge pages.
Region room_for_cpu_matrices(const ModelShape& shape, const CodecTable& codecs, const InstructionSet& set);

std::unique_ptr<Backend> make_reference_backend(const Model& model, const CodecTable& codecs,
                                                const BackendOptions& options);
bool has_reference_backend();

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options);
std::string gpu_name();
/// The shipped profile of the GPU that CUDA knows by this name; empty if there is none.
std::string profile_of_gpu(std::string_view name);
/// The largest budget that a pool can have, given the block size and the largest step of `extent`; negative if the
/// weights alone do not fit. `loaded` may be null; otherwise it has the weights, and loses its pool.
Bytes gpu_pool_room(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& extent,
                    const BackendOptions& options, Backend* loaded = nullptr, double share_of_free = 1);

}  // namespace serve::detail
