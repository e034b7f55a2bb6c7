// Continuous batching: requests join and leave at any step, and long prompts go in chunks.
#pragma once

#include <algorithm>
#include <deque>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "model.hpp"

namespace server {

struct Request {
  int id;
  int prompt;  ///< Its tokens.
  int length;  ///< Those, and the ones to generate.
};

/// What attention must know of one step. Each vector has the same size at every step, so that a
/// graph can serve them all. A sequence with no tokens costs nothing.
struct Step {
  std::vector<int> requests = std::vector(max_sequences, -1);   ///< The id of each sequence.
  std::vector<int> starts = std::vector(max_sequences + 1, 0);  ///< Of its tokens in the step.
  std::vector<int> lengths = std::vector(max_sequences, 0);     ///< Its keys, with those tokens'.
  std::vector<int> page_table;  ///< A row of `max_pages` for each sequence.
  int most_tokens = 0;          ///< Of any one sequence.

  int tokens() const { return starts.back(); }
};

class Batcher {
 public:
  Batcher() : free_pages_(pool_pages) { std::iota(free_pages_.begin(), free_pages_.end(), 0); }

  void submit(const Request& request) {
    if (request.length > std::min(max_length, pool_pages * page_size))
      throw std::length_error("a request is longer than the cache");
    waiting_.push_back(request);
  }

  bool is_idle() const { return waiting_.empty() && running_.empty(); }

  /// Prompts are taken in order, so the sequences that decode come first, and never wait.
  Step next_step() {
    admit();
    Step step;
    for (int index = 0; index < max_sequences; ++index) {
      step.starts[index + 1] = step.starts[index];
      if (index < std::ssize(running_)) add(running_[index], index, step);
      step.page_table.resize((index + 1) * std::size_t{max_pages}, -1);
    }
    retire();
    return step;
  }

 private:
  struct Sequence {
    Request request;
    std::vector<int> pages;
    int cached = 0;  ///< Its tokens so far.

    bool is_done() const { return cached == request.length; }
  };

  /// A request gets all of its pages at once, so none ever has to be preempted.
  void admit() {
    while (!waiting_.empty() && running_.size() < max_sequences) {
      const int pages = (waiting_.front().length + page_size - 1) / page_size;
      if (pages > std::ssize(free_pages_)) return;
      running_.push_back({waiting_.front(), {free_pages_.end() - pages, free_pages_.end()}});
      free_pages_.resize(free_pages_.size() - pages);
      waiting_.pop_front();
    }
  }

  static void add(Sequence& sequence, int index, Step& step) {
    const int wanted = std::max(sequence.request.prompt - sequence.cached, 1);
    const int tokens = std::min(wanted, max_tokens - step.starts[index]);
    sequence.cached += tokens;
    step.requests[index] = sequence.request.id;
    step.starts[index + 1] += tokens;
    step.lengths[index] = sequence.cached;
    step.page_table.insert(step.page_table.end(), sequence.pages.begin(), sequence.pages.end());
    step.most_tokens = std::max(step.most_tokens, tokens);
  }

  /// Only later steps get these pages, and the stream runs the steps in order.
  void retire() {
    for (const Sequence& sequence : running_) {
      if (sequence.is_done())
        free_pages_.insert(free_pages_.end(), sequence.pages.begin(), sequence.pages.end());
    }
    std::erase_if(running_, [](const Sequence& sequence) { return sequence.is_done(); });
  }

  std::deque<Request> waiting_;
  std::vector<Sequence> running_;
  std::vector<int> free_pages_;
};

}  // namespace server
