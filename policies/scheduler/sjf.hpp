#pragma once
#include <serve/policy/greedy.hpp>

namespace serve {

/// Shortest job first, by each request's length hint, with adjustable noise and ageing.
/// After Fu et al., "Efficient LLM Scheduling by Learning to Rank", NeurIPS 2024, with these departures: the hint
/// comes from the workload and not from a model, `ageing` takes the place of their boost for the passed-over, and a
/// running request is never overtaken. A request without a hint goes by its output limit, unless all have the same one.
struct Sjf : Greedy<order::ShortestOutput, admission::WholePrompt, chunking::ToBudget<First::decodes>, victim::Newest> {
};

}  // namespace serve
