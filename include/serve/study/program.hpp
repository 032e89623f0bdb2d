#pragma once
// The command line as a function, for a `main` of your own. Link the CMake target serve::program.

#include <serve/fleet.hpp>
#include <serve/study/catalogue.hpp>

namespace serve {

/// All of `servelab`, choosing among `policies`. Returns the exit status.
int servelab_main(const Catalogue& policies, int argc, char** argv);

namespace detail {

/// `router` is empty for the default, which also makes one engine the default.
int bench_main(const PolicyNames& names, const EngineMaker& make_engine, const Catalogue& others,
               const std::string& router, int argc, char** argv);

template <class S, class C, class Q>
PolicyNames names_of(const Engine<S, C, Q>* /*engine*/) {
  // Otherwise the engine gives the one error.
  if constexpr (Scheduler<S> && CachePolicy<C> && QuantScheme<Q>) {
    return {name_of_policy<S>(), name_of_policy<C>(), name_of_policy<Q>()};
  }
  return {};
}

template <class Policy>
void add_by_kind(Catalogue& catalogue) {
  if constexpr (Drafter<Policy>) {
    catalogue.add_drafter<Policy>();
  } else if constexpr (requires { &Policy::scale; }) {
    catalogue.add_autoscaler<Policy>();
  } else if constexpr (HasMethod<Policy, hook::Route> || HasMethod<Policy, hook::Assign>) {
    catalogue.add_router<Policy>();
  } else {
    static_assert(
        Drafter<Policy>,
        "Expected a drafter, with a public `void draft(serve::Draft&)`; a router, with `route` or `assign`; or an "
        "autoscaler, with `scale`. See docs/tutorial.md.");
  }
}

template <class E>
struct Benchmarked {
  using Engine = E;
  static std::string add_router(Catalogue& /*catalogue*/) { return {}; }
};

template <class R, class E>
struct Benchmarked<Fleet<R, E>> {
  using Engine = E;
  static std::string add_router(Catalogue& catalogue) {
    catalogue.add_router<R>();
    return catalogue.routers().back().name;
  }
};

}  // namespace detail

/// `servelab bench` for one engine type, as in `bench_main<Engine<VllmV1, Lru, Int4>>(argc, argv)`, or for a Fleet of
/// one. With `serve` as its first argument it is `servelab serve`. `--drafter` chooses among the `Others`, and
/// `--router` and
/// `--autoscaler` among those and the shipped ones.
template <class Served, class... Others>
int bench_main(int argc, char** argv) {
  using E = typename detail::Benchmarked<Served>::Engine;
  const auto make_engine = [](const Model& model, const EngineOptions& options) {
    return make_any_engine<E>(model, options);
  };
  Catalogue others = shipped_fleet_policies();
  (detail::add_by_kind<Others>(others), ...);
  const std::string router = detail::Benchmarked<Served>::add_router(others);
  return detail::bench_main(detail::names_of(static_cast<const E*>(nullptr)), make_engine, others, router, argc, argv);
}

}  // namespace serve
