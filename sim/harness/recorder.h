// Watches the accelerator's pins, and keeps its own account of a run.
#pragma once

#include <cstdint>
#include <vector>

namespace amaranet {

constexpr unsigned kQueues = 4, kComputeQueue = 2, kActivities = 8, kActive = 0;

struct ProbePins {
    unsigned starts, completions, activity;
    bool busy, register_write, irq;
};

class Recorder {
  public:
    void clock(const ProbePins &pins) {
        ++now_;
        if (pins.busy && !was_busy_) begin();
        if (pins.register_write && !pins.busy) written_ = now_;
        if (pins.irq && !had_irq_) cycles = elapsed();
        had_irq_ = pins.irq;
        if (pins.busy) {
            if (pins.starts | pins.completions) note_events(pins);
            ++unassigned_[pins.activity];
            if (pins.activity == kActive) working_ = true;
            if (working_ && pins.activity != kActive) working_ = false, settle_up_to(pins.activity);
        } else if (was_busy_) {
            settle();
        }
        was_busy_ = pins.busy;
    }

    bool busy() const { return was_busy_; }
    // The write that starts a run takes two cycles to reach the counters.
    uint64_t elapsed() const { return now_ - written_ - 2; }

    uint64_t cycles = 0;
    std::vector<uint64_t> starts[kQueues], completions[kQueues];
    // A row of kActivities for each compute command. A stall belongs to the command whose step ends it.
    std::vector<uint64_t> activities;

  private:
    void begin() {
        for (unsigned queue = 0; queue < kQueues; ++queue) starts[queue].clear(), completions[queue].clear();
        activities.clear();
        for (uint64_t &count : unassigned_) count = 0;
        working_ = false;
    }

    void note_events(const ProbePins &pins) {
        for (unsigned queue = 0; queue < kQueues; ++queue) {
            if (pins.starts >> queue & 1) starts[queue].push_back(now_ - written_);
            if (pins.completions >> queue & 1) completions[queue].push_back(now_ - written_);
        }
        if (pins.starts >> kComputeQueue & 1) {
            if (working_) settle();
            activities.resize(activities.size() + kActivities);
            settle();
        }
    }

    // Settles all but this cycle, which begins a stall.
    void settle_up_to(unsigned stall) {
        --unassigned_[stall];
        settle();
        ++unassigned_[stall];
    }

    void settle() {
        if (activities.empty()) return;
        uint64_t *row = &activities[activities.size() - kActivities];
        for (unsigned kind = 0; kind < kActivities; ++kind) row[kind] += unassigned_[kind], unassigned_[kind] = 0;
    }

    uint64_t now_ = 0, written_ = 0, unassigned_[kActivities] = {};
    bool was_busy_ = false, had_irq_ = false, working_ = false;
};

}  // namespace amaranet
