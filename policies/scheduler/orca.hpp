#pragma once
#include <serve/policy/greedy.hpp>

namespace serve {

/// Orca's continuous batching: at every step all running requests decode, and waiting requests join with their whole
/// prompt. Yu et al., "Orca: A Distributed Serving System for Transformer-Based Generative Models", OSDI 2022. Memory
/// is reserved at admission, so nobody is ever preempted. It reserves a request's own limit; `reserve=model` gives the
/// baseline of the vLLM and Sarathi-Serve papers. Orca has no token budget, and here a step has one.
struct Orca : Greedy<order::Fcfs, admission::Reserve, chunking::WholePrompts<First::decodes>, victim::Newest> {};

}  // namespace serve
