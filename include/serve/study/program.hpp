#pragma once
// The command line as a function, for a `main` of your own. Link the CMake target serve::program.

#include <serve/study/catalogue.hpp>

namespace serve {

/// All of `servelab`, choosing among `policies`. Returns the exit status.
int servelab_main(const Catalogue& policies, int argc, char** argv);

namespace detail {

int bench_main(const PolicyNames& names, const EngineMaker& make_engine, const Catalogue& drafters, int argc,
               char** argv);

template <class S, class C, class Q>
PolicyNames names_of(const Engine<S, C, Q>* /*engine*/) {
  // Otherwise the engine gives the one error.
  if constexpr (Scheduler<S> && CachePolicy<C> && QuantScheme<Q>) {
    return {name_of_policy<S>(), name_of_policy<C>(), name_of_policy<Q>()};
  }
  return {};
}

}  // namespace detail

/// `servelab bench` for one engine type, as in `bench_main<Engine<VllmV1, Lru, Int4>>(argc, argv)`.
/// With `serve` as its first argument it is `servelab serve`. `--drafter` chooses among the `Drafters`.
template <class E, Drafter... Drafters>
int bench_main(int argc, char** argv) {
  const auto make_engine = [](const Model& model, const EngineOptions& options) {
    return make_any_engine<E>(model, options);
  };
  Catalogue drafters;
  (drafters.add_drafter<Drafters>(), ...);
  return detail::bench_main(detail::names_of(static_cast<const E*>(nullptr)), make_engine, drafters, argc, argv);
}

}  // namespace serve
